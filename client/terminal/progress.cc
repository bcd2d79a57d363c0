#include "client/terminal/progress.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr int64_t kBarWidth = 20;

std::string Bar(int64_t start, int64_t length) {
  return absl::StrCat("[", std::string(kBarWidth, '-').replace(start, length, length, '#'), "]");
}

std::string Amount(const Transfer& transfer) {
  if (!transfer.total) {
    constexpr int64_t kMark = 4;
    constexpr int64_t kTravel = kBarWidth - kMark;
    const int64_t step = transfer.elapsed / absl::Milliseconds(100) % (2 * kTravel);
    return absl::StrCat(Bar(kTravel - std::abs(kTravel - step), kMark), "  ",
                        FormatBytes(transfer.done));
  }
  const int64_t total = transfer.total->count();
  const int64_t percent = total <= 0 ? 100 : std::min(transfer.done.count(), total) * 100 / total;
  return absl::StrCat(Bar(0, percent * kBarWidth / 100), "  ", percent, "%  ",
                      FormatBytes(transfer.done), " of ", FormatBytes(*transfer.total));
}

}  // namespace

std::string ProgressLine(const Transfer& transfer, size_t columns) {
  std::string figures = absl::StrCat("  ", Amount(transfer));
  if (const int64_t milliseconds = absl::ToInt64Milliseconds(transfer.elapsed); milliseconds > 0) {
    const Bytes rate(transfer.done.count() / milliseconds * 1000);
    absl::StrAppend(&figures, "  ", FormatBytes(rate), "/s");
  }
  const size_t room = std::max(columns, figures.size() + 10) - figures.size();
  return CutEnd(CutMiddle(Printable(transfer.label), room) + figures, columns);
}

ProgressBar::ProgressBar(Console& console, std::string label, std::optional<Bytes> total)
    : area_(console, Console::Stream::kErr,
            [this, label = std::move(label), total, start = SteadyNow()](const Canvas& canvas) {
              const Transfer transfer = {label, total, Bytes(done_), SteadyNow() - start};
              return std::vector<std::string>{ProgressLine(transfer, canvas.columns)};
            }) {}

}  // namespace buildml::client
