// Fetching the files that jobs made.

#ifndef CLIENT_COMMANDS_OUTPUTS_H_
#define CLIENT_COMMANDS_OUTPUTS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/runs.pb.h"
#include "client/remote/server.h"
#include "client/terminal/console.h"
#include "common/base/file.h"

namespace buildml::client {

struct PlacedFile {
  v1::File file;
  std::string job;
  // The file's path under the output folder: its own path, put under a folder named for the job if
  // another job's file conflicts with it.
  std::string destination;
};

// Where each of the jobs' files goes. No two go to one place, none goes under another, and equal
// files at one path appear once. A path that would leave the folder is an error.
absl::StatusOr<std::vector<PlacedFile>> PlaceOutputs(const std::vector<v1::Job>& jobs);

// Makes the folder, so that a bad one is found before a build is waited for.
absl::Status PrepareOutputFolder(const Path& folder);

// Downloads what is missing, and prints each path to `stream` if there is one.
absl::StatusOr<std::vector<PlacedFile>> FetchOutputs(const Server& server,
                                                     std::vector<v1::Job> jobs, const Path& folder,
                                                     Console& console,
                                                     std::optional<Console::Stream> stream);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_OUTPUTS_H_
