// Running a program with no time limit, as long as it makes progress.

#ifndef SERVER_STORAGE_GIT_STALL_H_
#define SERVER_STORAGE_GIT_STALL_H_

#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/subprocess.h"

namespace buildml::server {

// As RunChecked, with no output and no limit on the whole. kDeadlineExceeded once the program and
// its children have neither moved a byte nor been busy for `limit`.
//
// Git's output is no measure of progress: it is silent while it receives a few large objects, and
// for minutes while it checks a long history. `scratch` is a folder for a temporary file.
//
// `is_in_the_way` is polled until the program first prints something, and true ends it with
// kAborted. A program that is ended early is first given a moment to remove its lock files.
absl::Status RunUnlessStalled(const Command& command, absl::Duration limit, const Path& scratch,
                              const std::function<bool()>& cancelled,
                              const std::function<bool()>& is_in_the_way = nullptr);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_STALL_H_
