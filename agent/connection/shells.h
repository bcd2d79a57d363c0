// Answering the server's orders for shells.

#ifndef AGENT_CONNECTION_SHELLS_H_
#define AGENT_CONNECTION_SHELLS_H_

#include <future>
#include <list>

#include "agent/attempt/attempt_table.h"
#include "common/rpc/connection.h"

namespace buildml::agent {

// Serves debug shells, each with a gRPC call and a thread of its own. Destruction ends them all.
// Not thread-safe.
class Shells {
 public:
  // `attempts` must outlive it.
  Shells(rpc::Connection server, AttemptTable& attempts)
      : server_(std::move(server)), attempts_(attempts) {}
  Shells(const Shells&) = delete;
  Shells& operator=(const Shells&) = delete;
  ~Shells() { ending_.Raise(); }

  // Starts serving a shell, and returns at once.
  void Open(const v1::ShellOrder& order);

 private:
  const rpc::Connection server_;
  AttemptTable& attempts_;
  Interrupt ending_;
  std::list<std::future<void>> open_;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_SHELLS_H_
