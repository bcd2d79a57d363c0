// Short phrases that several reports share. Unless a comment says "printable", the result has not
// been through Printable and may hold control characters.

#ifndef CLIENT_REPORT_PHRASES_H_
#define CLIENT_REPORT_PHRASES_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// A sorted copy of a protobuf map, whose own order is not fixed.
template <typename Value>
std::map<std::string, Value> SortedByKey(const google::protobuf::Map<std::string, Value>& map) {
  return {map.begin(), map.end()};
}

// An enum's word with spaces for its underscores.
std::string Spaced(std::string word);

// The state as a table cell, such as "running"; "cached" for a job that succeeded with a stored
// result.
Table::Cell StateCell(const v1::Job& job);
Table::Cell StateCell(const v1::Run& run);

// The time that the job has waited if it is queued, and otherwise TimeTaken.
std::string Elapsed(const v1::Job& job, absl::Time now);

// Whether an agent has the job now. If a running job has none, the server is writing its images.
bool IsOnAgent(const v1::Job& job);
// Whether the server does or did all of the job's work, as for `mirror`. It then has no log.
bool IsServerJob(const v1::Job& job);

// An entry of Job.images: its reference, after its name if it is a bake target's.
std::string ImagePhrase(const std::string& name, const std::string& image);

// One line on where a job runs, or why it is in its state.
std::string Detail(const v1::Job& job);

// The counts as a phrase, such as "5 jobs, 2 succeeded, 3 cached".
std::string CountsPhrase(const v1::JobCounts& counts);

// A time as seen from `now`: "4m ago" or "in 2h".
std::string Relative(const google::protobuf::Timestamp& time, absl::Time now);

// An attempt's allocation as a phrase, such as "8 CPUs, 16 GiB of memory, MAX_JOBS 4".
std::string GrantPhrase(const v1::Grant& grant);

// Printable lines of `text`, each after `indent` spaces and ending in a line feed.
std::string Indented(absl::string_view text, size_t indent);

// `word` as one argument for a shell, for the commands that users are told to run.
std::string ShellWord(absl::string_view word);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_PHRASES_H_
