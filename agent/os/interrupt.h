// Waiting that another thread can cut short.

#ifndef AGENT_OS_INTERRUPT_H_
#define AGENT_OS_INTERRUPT_H_

#include <atomic>
#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::agent {

// Asked now and then by slow work; true ends the work with kCancelled.
using Cancelled = std::function<bool()>;

// A flag that is raised once and stays so. Thread-safe.
class Interrupt {
 public:
  Interrupt();

  void Raise();
  bool raised() const { return raised_; }
  // kCancelled once raised.
  absl::Status Check() const;
  // A descriptor that is readable once the flag is raised.
  int fd() const { return fd_.get(); }
  // False if the flag was raised before the time was up.
  bool Sleep(absl::Duration time) const;
  // A callback that says whether the flag is raised. It must not outlive this object.
  Cancelled AsCancelled() const {
    return [this] { return raised(); };
  }

 private:
  std::atomic<bool> raised_ = false;
  Fd fd_;
};

}  // namespace buildml::agent

#endif  // AGENT_OS_INTERRUPT_H_
