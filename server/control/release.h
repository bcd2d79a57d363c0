// The server's step for one job: copying images, and moving tags to them.

#ifndef SERVER_CONTROL_RELEASE_H_
#define SERVER_CONTROL_RELEASE_H_

#include <functional>

#include "common/base/keyed_lock.h"
#include "server/control/loop.h"
#include "server/plan/tools.h"

namespace buildml::server {

// Carries out the job's `release`, and blocks meanwhile. Doing it again after a crash does no harm.
Released Release(const PlanTools& tools, Loop& loop, KeyedLock& locks, const JobOrder& order,
                 const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RELEASE_H_
