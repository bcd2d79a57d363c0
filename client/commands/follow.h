// Following a run to its end.

#ifndef CLIENT_COMMANDS_FOLLOW_H_
#define CLIENT_COMMANDS_FOLLOW_H_

#include "absl/status/statusor.h"
#include "client/commands/commands.h"
#include "client/remote/server.h"
#include "client/report/json.h"
#include "client/report/runs.h"

namespace buildml::client {

enum class Following {
  kQuiet,      // Prints only the result.
  kProgress,   // A live table or plain lines, and the result. With --json, as kQuiet.
  kJsonLines,  // Prints each change as a line of JSON, and nothing else.
};

// Waits for a run to end, prints the result, fetches outputs if `options` asks, and returns the
// exit status for the run.
absl::StatusOr<Exit> Follow(const Server& server, int64_t run_id, Following how,
                            const Options& options, Console& console);

// Follows a run that the server has just accepted, or detaches from it, for `run` and `retry`.
absl::StatusOr<Exit> FollowOrDetach(const Server& server, const v1::Run& run,
                                    const Options& options, Console& console);

// The document that `show --json` prints.
Json RunDocument(const RunView& view);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_FOLLOW_H_
