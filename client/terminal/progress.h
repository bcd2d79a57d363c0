// Progress of a transfer.

#ifndef CLIENT_TERMINAL_PROGRESS_H_
#define CLIENT_TERMINAL_PROGRESS_H_

#include <atomic>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "client/terminal/console.h"
#include "common/base/units.h"

namespace buildml::client {

struct Transfer {
  std::string label;
  std::optional<Bytes> total;
  Bytes done;
  absl::Duration elapsed;
};

// A line such as "LABEL  [#####-----]  50%  5 MiB of 10 MiB  2 MiB/s". Without a total, the mark
// sweeps to and fro.
std::string ProgressLine(const Transfer& transfer, size_t columns);

// Shows a ProgressLine on standard error while it lives, if that is a terminal. Thread-safe.
class ProgressBar {
 public:
  ProgressBar(Console& console, std::string label, std::optional<Bytes> total);

  void Set(Bytes done) { done_ = done.count(); }

 private:
  std::atomic<int64_t> done_ = 0;
  LiveArea area_;
};

}  // namespace buildml::client

#endif  // CLIENT_TERMINAL_PROGRESS_H_
