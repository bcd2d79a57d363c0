// Standard output and error, and the part of a terminal that is redrawn in place.

#ifndef CLIENT_TERMINAL_CONSOLE_H_
#define CLIENT_TERMINAL_CONSOLE_H_

#include <unistd.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "client/terminal/table.h"
#include "common/base/periodic_task.h"

namespace buildml::client {

// Thread-safe. It does not own the descriptors.
class Console {
 public:
  enum class Stream { kOut, kErr };

  explicit Console(int out_fd = STDOUT_FILENO, int err_fd = STDERR_FILENO);

  bool IsTerminal(Stream stream = Stream::kOut) const;
  // Whether the stream is a terminal whose cursor can be moved.
  bool CanRedraw(Stream stream = Stream::kOut) const;
  Canvas GetCanvas(Stream stream = Stream::kOut) const;

  // Writes the bytes as they are.
  void Print(absl::string_view bytes, Stream stream = Stream::kOut);
  // Makes the text printable, and writes it and a line feed to standard error.
  void Note(absl::string_view text);

  // The first failure to write to standard output.
  absl::Status status() const;

 private:
  friend class LiveArea;

  int FdOf(Stream stream) const { return stream == Stream::kOut ? out_fd_ : err_fd_; }
  // Draws `lines` in place of those that were drawn last.
  void Redraw(Stream stream, const std::vector<std::string>& lines);

  const int out_fd_;
  const int err_fd_;
  mutable absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  Stream drawn_on_ ABSL_GUARDED_BY(mutex_) = Stream::kOut;
  std::vector<std::string> drawn_ ABSL_GUARDED_BY(mutex_);
};

// While this object lives, the terminal at `fd` does not echo what is typed. Nothing changes if
// `fd` is not a terminal, or if this program is in the background.
class EchoOff {
 public:
  explicit EchoOff(int fd);
  EchoOff(const EchoOff&) = delete;
  EchoOff& operator=(const EchoOff&) = delete;
  ~EchoOff();

 private:
  const int fd_;
  const bool was_on_;
};

// Lines at the foot of a terminal that are redrawn ten times a second while this object lives, and
// then erased. What is printed meanwhile goes above them. Where the stream cannot redraw, nothing
// is shown. A console has one at a time.
class LiveArea {
 public:
  // Returns the lines to show, which must fit the canvas. Called on another thread.
  using Painter = std::function<std::vector<std::string>(const Canvas&)>;

  LiveArea(Console& console, Console::Stream stream, Painter painter);
  LiveArea(const LiveArea&) = delete;
  LiveArea& operator=(const LiveArea&) = delete;
  ~LiveArea();

 private:
  void DrawFrame();

  Console& console_;
  const Console::Stream stream_;
  const Painter painter_;
  std::optional<EchoOff> echo_off_;
  bool is_shown_ = false;
  PeriodicTask redraws_;
};

}  // namespace buildml::client

#endif  // CLIENT_TERMINAL_CONSOLE_H_
