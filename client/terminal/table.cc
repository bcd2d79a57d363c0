#include "client/terminal/table.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr size_t kGap = 2;
// To fit the canvas, the last column shrinks to this width before any other shrinks.
constexpr size_t kLastColumnFloor = 24;

bool StartsCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

size_t Width(absl::string_view text) {
  return std::count_if(text.begin(), text.end(), StartsCharacter);
}

// The bytes that the first `characters` of `text` take.
size_t BytesOf(absl::string_view text, size_t characters) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (StartsCharacter(text[i]) && characters-- == 0) return i;
  }
  return text.size();
}

std::string Cut(absl::string_view text, size_t columns, size_t kept_at_end) {
  const size_t width = Width(text);
  if (width <= columns) return std::string(text);
  if (columns == 0) return "";
  return absl::StrCat(text.substr(0, BytesOf(text, columns - 1 - kept_at_end)), "…",
                      text.substr(BytesOf(text, width - kept_at_end)));
}

}  // namespace

std::string Canvas::Paint(Style style, absl::string_view text) const {
  constexpr std::array<const char*, 7> kCodes = {"", "1", "2", "31", "32", "33", "36"};
  if (!color || style == Style::kPlain || text.empty()) return std::string(text);
  return absl::StrCat("\x1b[", kCodes.at(static_cast<size_t>(style)), "m", text, "\x1b[0m");
}

std::string CutEnd(absl::string_view text, size_t columns) { return Cut(text, columns, 0); }

std::string CutMiddle(absl::string_view text, size_t columns) {
  // Keeps more of the end than of the start, since names of jobs and files differ most near their
  // ends.
  return Cut(text, columns, columns * 2 / 3);
}

Table::Table(const std::vector<std::string>& headings) {
  if (headings.empty()) return;
  std::vector<Cell>& row = rows_.emplace_back();
  for (const std::string& heading : headings) row.push_back({heading, Style::kDim});
}

void Table::Add(std::vector<Cell> row) {
  for (Cell& cell : row) cell.text = Printable(cell.text);
  rows_.push_back(std::move(row));
}

std::vector<size_t> Table::Widths(size_t columns) const {
  std::vector<size_t> widths;
  for (const std::vector<Cell>& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i].text));
  }
  if (widths.empty()) return widths;
  size_t total = std::accumulate(widths.begin(), widths.end(), kGap * (widths.size() - 1));
  for (; total > columns; --total) {
    size_t& width = widths.back() > kLastColumnFloor
                        ? widths.back()
                        : *std::max_element(widths.begin(), widths.end());
    if (width == 0) break;
    --width;
  }
  return widths;
}

std::vector<std::string> Table::Lines(const Canvas& canvas) const {
  const std::vector<size_t> widths = Widths(canvas.columns);
  std::vector<std::string> lines;
  for (const std::vector<Cell>& row : rows_) {
    std::string& line = lines.emplace_back();
    size_t padding = 0;  // Written only when text follows, so that no line ends in spaces.
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text =
          (i + 1 == widths.size() ? CutEnd : CutMiddle)(row[i].text, widths[i]);
      if (!text.empty()) {
        absl::StrAppend(&line, std::string(padding, ' '), canvas.Paint(row[i].style, text));
        padding = 0;
      }
      padding += widths[i] - Width(text) + kGap;
    }
  }
  return lines;
}

std::string Table::Text(Canvas canvas) const {
  canvas.columns = Canvas::kUnbounded;
  std::string text;
  for (const std::string& line : Lines(canvas)) absl::StrAppend(&text, line, "\n");
  return text;
}

}  // namespace buildml::client
