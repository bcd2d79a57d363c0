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

absl::StatusOr<Values> ParseLines(absl::string_view text, absl::string_view variable, bool quotes) {
  const auto refuse = [&](size_t index, absl::string_view line, absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("line ", index + 1, " of $", variable, " ", why,
                                                   quotes ? ": " + Quote(line, 80) : ""));
  };
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    absl::ConsumeSuffix(&lines[i], "\r");
    if (!IsUtf8(lines[i]) || lines[i].find('\0') != absl::string_view::npos) {
      return refuse(i, lines[i], "is not UTF-8 text");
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
      if (end == lines.end()) return refuse(index, *line, "starts a block that never ends");
      values[name] = absl::StrJoin(line + 1, end, "\n");
      line = end;
    } else {
      return refuse(index, *line, "is neither name=value nor name<<DELIMITER");
    }
  }
  return values;
}

}  // namespace

absl::StatusOr<Values> ParseValues(absl::string_view text) {
  return ParseLines(text, kOutputVariable, /*quotes=*/true);
}

absl::StatusOr<Values> ParseSecretValues(absl::string_view text, absl::string_view variable) {
  return ParseLines(text, variable, /*quotes=*/false);
}

absl::StatusOr<std::string> ReadJobFile(const Path& path, absl::string_view variable, Bytes limit) {
  const absl::StatusOr<Fd> file = OpenRegularFile(path);
  if (absl::IsNotFound(file.status())) return "";
  RETURN_IF_ERROR(Annotate(file.status(), absl::StrCat("cannot read $", variable)));
  ASSIGN_OR_RETURN(std::string text, ReadAt(file->get(), 0, limit.count() + 1));
  if (std::ssize(text) <= limit.count()) return text;
  return absl::InvalidArgumentError(absl::StrCat("$", variable, " is past its limit of ",
                                                 FormatBytes(limit),
                                                 "; pass large values as output files"));
}

absl::Status RefuseSecretValues(absl::string_view text, const SecretForms& secrets) {
  const std::string secret = secrets.FindIn(text);
  if (secret.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("$BUILDML_OUTPUT holds ", secret,
                                                 ", but values are stored and shown as they are"));
}

absl::StatusOr<Values> ReadValues(const Path& path, const SecretForms& secrets) {
  ASSIGN_OR_RETURN(const std::string text, ReadJobFile(path, kOutputVariable));
  RETURN_IF_ERROR(RefuseSecretValues(text, secrets));
  return ParseValues(text);
}

}  // namespace buildml::agent
