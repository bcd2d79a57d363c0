// Naming a run by its id or as `latest`, and the filters that `latest` shares with `ls`.

#ifndef CLIENT_COMMANDS_RUN_CHOICE_H_
#define CLIENT_COMMANDS_RUN_CHOICE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"
#include "client/commands/commands.h"

namespace buildml::client {

struct RunName {
  int64_t id = 0;
  // In place of `id`: N for "latest~N", and zero for "latest".
  std::optional<int> before_latest;
};

absl::StatusOr<RunName> ParseRunName(absl::string_view text);

struct RunFilters {
  bool operator==(const RunFilters&) const = default;

  std::string repository;
  std::string pipeline;
  std::string ref;
  std::string event;
  std::string state;
};

// Adds a flag for each filter. `lead` starts its help, as in "With latest: only".
void AddRunFilterFlags(const Command& command, RunFilters& filters, const std::string& lead);
absl::StatusOr<v1::ListRunsRequest> ListRequestFor(const RunFilters& filters);

// The id of each run. It asks the server only if one is named as `latest`, and then tells the user
// which run that is. Filters without `latest` are an error.
absl::StatusOr<std::vector<int64_t>> FindRunIds(const std::vector<RunName>& names,
                                                const RunFilters& filters, const Options& options,
                                                Console& console);

// One run, as a command's flags name it.
struct RunChoice {
  RunName name;
  RunFilters filters;
};

// Adds the argument or flag `name` and the filters, and returns the former.
Flag AddRunChoiceFlags(const Command& command, const std::string& name, const std::string& help,
                       RunChoice& choice);
// An action that sets `options.run_id` from `choice`, and then does `action`.
Action WithChosenRun(Action action, Options& options, std::shared_ptr<RunChoice> choice);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_RUN_CHOICE_H_
