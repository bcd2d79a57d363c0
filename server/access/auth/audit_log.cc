#include "server/access/auth/audit_log.h"

#include <google/protobuf/util/field_mask_util.h>
#include <google/protobuf/util/json_util.h>

#include <memory>

#include "common/base/log.h"
#include "common/base/text.h"
#include "server/storage/db/audit.h"

namespace buildml::server {
namespace {

constexpr size_t kLongestDetail = 4096;

// `json` with the login of each URL replaced by "***". A password may hold "/" and "@", so
// everything from "://" to the JSON string's last "@" is masked.
std::string WithoutUrlLogins(absl::string_view json) {
  std::string text;
  for (size_t scheme = json.find("://"); scheme != absl::string_view::npos;
       scheme = json.find("://")) {
    absl::StrAppend(&text, json.substr(0, scheme + 3));
    json.remove_prefix(scheme + 3);
    size_t end = 0;
    while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
    absl::string_view rest = json.substr(0, end);
    json.remove_prefix(rest.size());
    if (const size_t at = rest.rfind('@'); at != absl::string_view::npos) {
      text += "***";
      rest.remove_prefix(at);
    }
    absl::StrAppend(&text, rest);
  }
  return absl::StrCat(text, json);
}

}  // namespace

AuditLog::Finish AuditLog::Begin(v1::AuditEntry entry) {
  entry.set_detail(Printable(entry.detail().substr(0, kLongestDetail)));
  // The entry's id, or zero while it has no row. Only the loop's thread touches it.
  const auto id = std::make_shared<int64_t>(0);
  loop_.Post(
      [id, entry](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(*id, InsertAuditEntry(ctx.database, entry, ctx.now));
        return absl::OkStatus();
      },
      [id, entry](const absl::Status& status) {
        if (status.ok()) return;
        *id = 0;
        LogWarning("the audit log lacks ", entry.action(), " ", entry.detail(), " by ",
                   entry.actor(), ": ", status.message());
      });
  return [this, id](absl::StatusCode outcome) {
    loop_.Post(
        [id, outcome](LoopContext& ctx) { return SetAuditOutcome(ctx.database, *id, outcome); });
  };
}

absl::StatusOr<std::vector<v1::AuditEntry>> AuditLog::List(
    const v1::ListAuditEntriesRequest& filter, int64_t before, int64_t most) const {
  // Waits for the loop, so that the outcomes of calls already answered are stored before the read.
  // An error is ignored, as a loop that cannot write has nothing to wait for.
  loop_.Call([](LoopContext&) { return absl::OkStatus(); }).IgnoreError();
  return readers_.Get(ListAuditEntries, filter, before, most);
}

std::string AuditDetail(const google::protobuf::Message& request,
                        const std::vector<std::string>& fields) {
  namespace util = google::protobuf::util;
  google::protobuf::FieldMask mask;
  mask.mutable_paths()->Assign(fields.begin(), fields.end());
  const std::unique_ptr<google::protobuf::Message> chosen(request.New());
  util::FieldMaskUtil::MergeMessageTo(request, mask, {}, chosen.get());
  util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  if (!util::MessageToJsonString(*chosen, &json, options).ok()) return "(malformed)";
  return WithoutUrlLogins(json);
}

}  // namespace buildml::server
