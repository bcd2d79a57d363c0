#include "client/terminal/console.h"

#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/file.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr absl::Duration kFrameInterval = absl::Milliseconds(100);

// The escape sequence that moves the cursor up `lines` rows, to the first column.
std::string Rewind(size_t lines) { return lines == 0 ? "" : absl::StrCat("\r\x1b[", lines, "A"); }

// The terminal output that draws `lines` from the cursor down. Wrapping is off while drawing, so a
// line with wide characters still takes one row. Each line overwrites the old one, since clearing
// the whole area first would flicker.
std::string Drawing(const std::vector<std::string>& lines) {
  // Clears the first row alone and then the rest, since clearing down from the screen's top row
  // would make tmux copy the screen into its history.
  if (lines.empty()) return "\x1b[2K\n\x1b[J\x1b[A";
  std::string bytes = "\x1b[?7l";
  for (const std::string& line : lines) absl::StrAppend(&bytes, "\x1b[2K", line, "\n");
  return bytes + "\x1b[?7h\x1b[J";
}

// Turns the terminal's echo on or off, and returns whether that changed the setting.
bool SetEcho(int fd, bool on) {
  // Changing a terminal from the background would stop this program.
  if (const pid_t owner = tcgetpgrp(fd); owner != -1 && owner != getpgrp()) return false;
  termios settings = {};
  if (tcgetattr(fd, &settings) != 0 || ((settings.c_lflag & ECHO) != 0) == on) return false;
  settings.c_lflag ^= ECHO;
  return tcsetattr(fd, TCSANOW, &settings) == 0;
}

}  // namespace

Console::Console(int out_fd, int err_fd) : out_fd_(out_fd), err_fd_(err_fd) {}

bool Console::IsTerminal(Stream stream) const { return isatty(FdOf(stream)) == 1; }

bool Console::CanRedraw(Stream stream) const {
  return IsTerminal(stream) && EnvironmentVariable("TERM") != "dumb";
}

Canvas Console::GetCanvas(Stream stream) const {
  if (!CanRedraw(stream)) return {};
  winsize size = {};
  ioctl(FdOf(stream), TIOCGWINSZ, &size);
  return {.columns = size.ws_col == 0 ? size_t{80} : size.ws_col,
          .rows = size.ws_row == 0 ? size_t{24} : size.ws_row,
          .color = EnvironmentVariable("NO_COLOR").empty()};
}

void Console::Print(absl::string_view bytes, Stream stream) {
  const absl::MutexLock lock(&mutex_);
  if (!drawn_.empty()) {
    WriteAll(FdOf(drawn_on_), Rewind(drawn_.size()) + Drawing({})).IgnoreError();
    drawn_.clear();  // The next frame brings the lines back.
  }
  const absl::Status written = WriteAll(FdOf(stream), bytes);
  if (stream == Stream::kOut) status_.Update(Annotate(written, "standard output"));
}

void Console::Note(absl::string_view text) { Print(PrintableLines(text) + "\n", Stream::kErr); }

absl::Status Console::status() const {
  const absl::MutexLock lock(&mutex_);
  return status_;
}

void Console::Redraw(Stream stream, const std::vector<std::string>& lines) {
  const absl::MutexLock lock(&mutex_);
  if (lines == drawn_) return;
  WriteAll(FdOf(stream), Rewind(drawn_.size()) + Drawing(lines)).IgnoreError();
  drawn_on_ = stream;
  drawn_ = lines;
}

EchoOff::EchoOff(int fd) : fd_(fd), was_on_(SetEcho(fd, false)) {}

EchoOff::~EchoOff() {
  if (was_on_) SetEcho(fd_, true);
}

LiveArea::LiveArea(Console& console, Console::Stream stream, Painter painter)
    : console_(console), stream_(stream), painter_(std::move(painter)) {
  if (!console_.CanRedraw(stream_)) return;
  // Turns echo off, since an echoed Enter would move the cursor away from the drawn lines. It stays
  // on if standard output is not a terminal, as a pager may then be using the terminal.
  if (console_.IsTerminal()) echo_off_.emplace(console_.FdOf(stream_));
  redraws_.Start(kFrameInterval, [this] {
    DrawFrame();
    return kFrameInterval;
  });
  is_shown_ = true;
}

LiveArea::~LiveArea() {
  if (!is_shown_) return;
  redraws_.Stop();
  console_.Redraw(stream_, {});
}

void LiveArea::DrawFrame() {
  Canvas canvas = console_.GetCanvas(stream_);
  --canvas.rows;  // The cursor rests on a row of its own.
  std::vector<std::string> lines = painter_(canvas);
  lines.resize(std::min(lines.size(), canvas.rows));
  console_.Redraw(stream_, lines);
}

}  // namespace buildml::client
