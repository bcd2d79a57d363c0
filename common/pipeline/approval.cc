#include "common/pipeline/approval.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr absl::string_view kCallGateSuffix = "/.approval";

absl::StatusOr<std::string> ParseApprover(const std::string& name) {
  if (IsPlainName(name)) return name;
  return Refuse(name, "cannot name a token; write a name as \"buildctl-ml token ls\" shows it");
}

absl::StatusOr<absl::Duration> ParseApprovalTimeout(absl::string_view text) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(text));
  if (timeout > absl::ZeroDuration()) return timeout;
  return absl::InvalidArgumentError("it must be longer than 0; leave it out for no limit");
}

}  // namespace

std::optional<Approval> ReadApproval(const Field& field) {
  if (!field.present()) {
    field.Fail("it comes to null; give it true, false or a map such as {by: [alice]}");
    return std::nullopt;
  }
  if (!field.value().is_map()) {
    const absl::StatusOr<bool> on = ParseBool(field.value().text());
    if (!on.ok()) field.Expected("true, false or a map such as {by: [alice], timeout: 24h}");
    return on.value_or(false) ? std::optional(Approval()) : std::nullopt;
  }
  const Record record = field.As(kApprovalKeys);
  Approval approval;
  approval.timeout = record["timeout"].Parse(ParseApprovalTimeout).value_or(approval.timeout);
  const std::vector<Field> items = record["by"].Items();
  if (items.empty() && field.value().Find("by") != nullptr) {
    field.Fail("\"by\" names nobody; leave it out to let every release token approve");
  }
  for (const Field& item : items) {
    const std::optional<std::string> name = item.Parse(ParseApprover);
    if (name && std::ranges::count(approval.by, *name) == 0) approval.by.push_back(*name);
  }
  return approval;
}

std::string CallGateName(absl::string_view caller) { return absl::StrCat(caller, kCallGateSuffix); }

bool IsCallGateOf(absl::string_view gate, absl::string_view cell) {
  return absl::ConsumeSuffix(&gate, kCallGateSuffix) && absl::ConsumePrefix(&cell, gate) &&
         absl::StartsWith(cell, "/");
}

}  // namespace buildml::pipeline
