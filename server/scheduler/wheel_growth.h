// Judging a job's wheels by its `wheel.max_growth`. The server does it for each job, and not the
// agent for each build, so that a stored result is held to the limit too.

#ifndef SERVER_SCHEDULER_WHEEL_GROWTH_H_
#define SERVER_SCHEDULER_WHEEL_GROWTH_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server {

using FileList = google::protobuf::RepeatedPtrField<v1::File>;

FileList WheelsAmong(const FileList& files);
// For each wheel of `after`, its counterpart in `before` or null.
std::vector<const v1::File*> CounterpartsOf(const FileList& before, const FileList& after);

// The failure of a job with these outputs, if a wheel has grown too much. It says how to accept the
// growth unless `run` is zero.
std::optional<v1::Outcome> JudgeGrowth(const records::GrowthLimit& limit, const FileList& outputs,
                                       RunId run);

// For a job that passed: why its wheels were not all held to an earlier run's. Empty if they were.
std::string WhyGrowthIsUnchecked(const records::GrowthLimit& limit, const FileList& outputs,
                                 RunId run);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_WHEEL_GROWTH_H_
