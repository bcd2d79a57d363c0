#include "common/base/text.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/utf8.h"

namespace buildml {
namespace {

std::string Escape(absl::string_view text, bool keep_lines) {
  std::string out;
  while (!text.empty()) {
    const CodePoint point = DecodeUtf8(text);
    const bool control = point.value < 0x20 || (point.value >= 0x7f && point.value < 0xa0);
    const bool kept = keep_lines && (point.value == '\n' || point.value == '\t');
    if (point.length != 0 && (!control || kept)) {
      out.append(text.data(), point.length);
      text.remove_prefix(point.length);
    } else {
      absl::StrAppendFormat(&out, "\\x%02x", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    }
  }
  return out;
}

// Edits from `a` to `b`, where swapping two neighbours is one edit.
size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t change = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row[b.size()];
}

}  // namespace

bool IsUtf8(absl::string_view text) {
  while (!text.empty()) {
    const size_t length = DecodeUtf8(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Printable(absl::string_view text) { return Escape(text, false); }
std::string PrintableLines(absl::string_view text) { return Escape(text, true); }

std::string Shorten(absl::string_view text, size_t most) {
  if (text.size() <= most) return Printable(text);
  while (most > 0 && (static_cast<unsigned char>(text[most]) & 0xc0) == 0x80) --most;
  return absl::StrCat(Printable(text.substr(0, most)), "...");
}

std::string Quote(absl::string_view text, size_t most) {
  return absl::StrCat("\"", Shorten(text, most), "\"");
}

std::string DidYouMean(absl::string_view word, const std::vector<std::string>& candidates) {
  if (word.size() > 200) return "";
  const std::string lower = absl::AsciiStrToLower(word);
  const std::string* nearest = nullptr;
  size_t limit = std::clamp<size_t>((word.size() + 1) / 3, 1, 3) + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() >= word.size() + limit || word.size() >= candidate.size() + limit)
      continue;
    const size_t distance = EditDistance(lower, absl::AsciiStrToLower(candidate));
    if (distance < limit) {
      limit = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : absl::StrCat("; did you mean \"", *nearest, "\"?");
}

std::string ListSome(const std::vector<std::string>& items, size_t most) {
  if (items.size() <= most) return absl::StrJoin(items, ", ");
  const auto end = items.begin() + static_cast<std::ptrdiff_t>(most);
  return absl::StrCat(absl::StrJoin(items.begin(), end, ", "), " and ", items.size() - most,
                      " more");
}

std::string Count(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

bool IsMadeOf(absl::string_view text, absl::string_view marks) {
  return std::all_of(text.begin(), text.end(), [marks](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(marks, c);
  });
}

bool IsPlainName(absl::string_view text, size_t max_length) {
  if (text.empty() || text.size() > max_length || text[0] == '.' || text[0] == '-') return false;
  return IsMadeOf(text, "._-");
}

}  // namespace buildml
