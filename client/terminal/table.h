// Laying out text in columns and colours.

#ifndef CLIENT_TERMINAL_TABLE_H_
#define CLIENT_TERMINAL_TABLE_H_

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::client {

enum class Style { kPlain, kBold, kDim, kRed, kGreen, kYellow, kCyan };

// The size of the output that text is laid out for, and whether it takes colours. A pipe is
// unbounded.
struct Canvas {
  static constexpr size_t kUnbounded = std::numeric_limits<size_t>::max();

  // `text`, which is already printable, in `style` if colours are on.
  std::string Paint(Style style, absl::string_view text) const;

  size_t columns = kUnbounded;
  size_t rows = kUnbounded;
  bool color = false;
};

// At most `columns` characters of UTF-8 `text`, with an ellipsis where the rest was.
std::string CutEnd(absl::string_view text, size_t columns);
std::string CutMiddle(absl::string_view text, size_t columns);

// Rows of aligned cells. It takes any bytes, and makes them printable.
class Table {
 public:
  struct Cell {
    std::string text;
    Style style = Style::kPlain;
  };

  explicit Table(const std::vector<std::string>& headings = {});

  void Add(std::vector<Cell> row);

  // Lines never wider than the canvas: the last column is cut first, then the widest.
  std::vector<std::string> Lines(const Canvas& canvas) const;
  // All of the text, however wide, with a line feed after each row.
  std::string Text(Canvas canvas) const;

 private:
  std::vector<size_t> Widths(size_t columns) const;

  std::vector<std::vector<Cell>> rows_;
};

}  // namespace buildml::client

#endif  // CLIENT_TERMINAL_TABLE_H_
