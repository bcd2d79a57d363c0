// `on.schedule`. The default branch's files say what is scheduled, and the database when each is
// due.

#ifndef SERVER_FORGE_TRIGGERS_SCHEDULES_H_
#define SERVER_FORGE_TRIGGERS_SCHEDULES_H_

#include <string>
#include <vector>

#include "server/forge/triggers/commits.h"
#include "server/loop/loop.h"

namespace buildml::server {

// Replaces the repository's stored schedules with those of `commit`. An unchanged schedule keeps
// its due time. A broken file's schedules are kept too, so that its fault is reported when they
// fire.
absl::Status SyncSchedules(Loop& loop, const pipeline::Limits& limits, const v1::Repo& repo,
                           const git::Repository& mirror, const std::string& commit);

// Adds one delivery for each schedule that is due, however many of its times have passed.
absl::Status FireSchedules(Database& database, absl::Time now);

// The schedules that a schedule's event stands for, as the default branch has them now.
absl::StatusOr<std::vector<pipeline::Schedule>> SchedulesOfEvent(const git::Repository& mirror,
                                                                 const v1::Repo& repo,
                                                                 const v1::Event& event,
                                                                 const pipeline::Limits& limits);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_SCHEDULES_H_
