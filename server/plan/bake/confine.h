// Runs a program that is given users' input, so that it cannot change this machine.

#ifndef SERVER_PLAN_BAKE_CONFINE_H_
#define SERVER_PLAN_BAKE_CONFINE_H_

#include "absl/status/statusor.h"
#include "common/base/subprocess.h"

namespace buildml::server {

// Like Run, but with bounded time, memory and output. The program can open no socket, and its calls
// to create files and folders report success but do nothing. `scratch` is a folder for its output.
// Its CPU time counts towards the thread's WorkBudget. Thread-safe.
absl::StatusOr<Output> RunConfined(const Command& command, const Path& scratch);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_CONFINE_H_
