#include "agent/workspace/values.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/os/files.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr Bytes kMaxValues = KiB(64);

absl::Status Refuse(size_t index, absl::string_view line, absl::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat("line ", index + 1, " of $BUILDML_OUTPUT ", why, ": ", Quote(line, 80)));
}

}  // namespace

absl::StatusOr<Values> ParseValues(absl::string_view text) {
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    absl::ConsumeSuffix(&lines[i], "\r");
    if (!IsUtf8(lines[i]) || lines[i].find('\0') != absl::string_view::npos) {
      return Refuse(i, lines[i], "is not UTF-8 text");
    }
  }
  Values values;
  for (auto line = lines.begin(); line != lines.end(); ++line) {
    if (absl::StripAsciiWhitespace(*line).empty()) continue;
    const size_t index = line - lines.begin();
    const std::string name(line->substr(0, line->find_first_of("=<")));
    absl::string_view rest = line->substr(name.size());
    if (IsPlainName(name, 128) && absl::ConsumePrefix(&rest, "=")) {
      values[name] = std::string(rest);
    } else if (IsPlainName(name, 128) && absl::ConsumePrefix(&rest, "<<") && !rest.empty()) {
      const auto end = std::find(line + 1, lines.end(), rest);
      if (end == lines.end()) return Refuse(index, *line, "starts a block that never ends");
      values[name] = absl::StrJoin(line + 1, end, "\n");
      line = end;
    } else {
      return Refuse(index, *line, "is neither name=value nor name<<DELIMITER");
    }
  }
  return values;
}

absl::StatusOr<Values> ReadValues(const Path& path, const SecretForms& secrets) {
  const absl::StatusOr<Fd> file = OpenRegularFile(path);
  if (absl::IsNotFound(file.status())) return Values();
  RETURN_IF_ERROR(Annotate(file.status(), "cannot read $BUILDML_OUTPUT"));
  ASSIGN_OR_RETURN(const std::string text, ReadAt(file->get(), 0, kMaxValues.count() + 1));
  if (std::ssize(text) > kMaxValues.count()) {
    return absl::InvalidArgumentError(absl::StrCat("$BUILDML_OUTPUT is past its limit of ",
                                                   FormatBytes(kMaxValues),
                                                   "; pass large values as output files"));
  }
  if (const std::string secret = secrets.FindIn(text); !secret.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "$BUILDML_OUTPUT holds ", secret, ", but values are stored and shown as they are"));
  }
  return ParseValues(text);
}

}  // namespace buildml::agent
