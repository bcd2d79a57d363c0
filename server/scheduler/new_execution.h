// The priority, rank and terms that a job gives to its execution.

#ifndef SERVER_SCHEDULER_NEW_EXECUTION_H_
#define SERVER_SCHEDULER_NEW_EXECUTION_H_

#include "server/scheduler/prepared.h"

namespace buildml::server {

// The record that an execution of the job `index` of `run` starts with.
records::ExecutionRecord NewExecutionRecord(const Run& run, int index, const Prepared::Work& work,
                                            const SchedulerSettings& settings, absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_NEW_EXECUTION_H_
