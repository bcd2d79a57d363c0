// From a GitHub Actions workflow or a Buildkite pipeline to buildml's pipelines. Nothing here does
// I/O.

#ifndef CLIENT_IMPORT_IMPORT_H_
#define CLIENT_IMPORT_IMPORT_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/pipeline.h"

namespace buildml::importer {

// Every path is clean, and relative to the top of the repository.
struct Request {
  std::string file;
  std::string output;          // The pipeline to make. The files that it needs go beside it.
  std::string repository;      // Its OWNER/NAME on GitHub, if that is known.
  std::string default_branch;  // Empty if it is not known.
  std::string image;           // For jobs that name no container. Empty: chosen by their runner.
  bool on_host = false;        // Jobs that name no container run on the agent's host.
  pipeline::FileReader read;
};

// Something that the user must know about one line of the input.
struct Finding {
  enum class Kind {
    kTodo,     // It has no translation, and a step that fails marks its place.
    kLeftOut,  // The pipeline does without it.
    kNote,     // It is translated, and differs in some way.
  };

  auto operator<=>(const Finding&) const = default;

  std::string file;
  int line = 0;
  Kind kind = Kind::kNote;
  std::string text;
};

struct Result {
  std::map<std::string, std::string> files;  // The text of each file to write, by its path.
  std::vector<Finding> findings;             // By file and line.
  int failing_steps = 0;
  // What the server must have before the pipeline can run.
  std::set<std::string> secrets;
  std::set<std::string> grants;
  // The errors that `validate` finds in the pipeline.
  absl::Status validity;
};

// Fails only if `request.file` is not a workflow or a Buildkite pipeline with a job for Linux.
absl::StatusOr<Result> Import(const Request& request);

// The OWNER/NAME in the URL of a git remote on another host; empty for any other.
std::string RepositoryOfRemote(absl::string_view url);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_IMPORT_H_
