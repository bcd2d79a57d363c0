#include "server/access/auth/audit_log.h"

#include <google/protobuf/util/field_mask_util.h>
#include <google/protobuf/util/json_util.h>

#include <memory>

#include "common/api/times.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr size_t kLongestDetail = 4096;

// A password may hold "/" and "@", so all up to the string's last "@" goes.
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

v1::AuditEntry EntryOf(const Row& row) {
  v1::AuditEntry entry;
  entry.set_id(row.Int(0));
  *entry.mutable_time() = ToProto(absl::FromUnixMicros(row.Int(1)));
  entry.set_actor(row.Text(2));
  entry.set_action(row.Text(3));
  entry.set_detail(row.Text(4));
  entry.set_outcome(row.Text(5));
  entry.set_peer(row.Text(6));
  return entry;
}

}  // namespace

AuditLog::Finish AuditLog::Begin(v1::AuditEntry entry) {
  entry.set_detail(Printable(entry.detail().substr(0, kLongestDetail)));
  // The loop's thread's alone. Zero while there is no row.
  const auto id = std::make_shared<int64_t>(0);
  loop_.Post(
      [id, entry](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(
            *id, ctx.database.Int(
                     "INSERT INTO audit_entries VALUES (NULL, ?, ?, ?, ?, '', ?) RETURNING id",
                     {absl::ToUnixMicros(ctx.now), entry.actor(), entry.action(), entry.detail(),
                      entry.peer()}));
        return absl::OkStatus();
      },
      [id, entry](const absl::Status& status) {
        if (status.ok()) return;
        *id = 0;
        LogWarning("the audit log lacks ", entry.action(), " ", entry.detail(), " by ",
                   entry.actor(), ": ", status.message());
      });
  return [this, id](absl::StatusCode outcome) {
    loop_.Post([id, outcome](LoopContext& ctx) {
      return ctx.database.Execute("UPDATE audit_entries SET outcome = ? WHERE id = ?",
                                  {absl::StatusCodeToString(outcome), *id});
    });
  };
}

absl::StatusOr<std::vector<v1::AuditEntry>> AuditLog::List(
    const v1::ListAuditEntriesRequest& filter, int64_t before, int64_t most) const {
  // Waits for the outcomes of calls that have been answered. A loop that cannot write has none.
  loop_.Call([](LoopContext&) { return absl::OkStatus(); }).IgnoreError();
  std::vector<v1::AuditEntry> entries;
  RETURN_IF_ERROR(readers_.Read([&](Database& database) {
    return database.Query(
        "SELECT id, time, actor, action, detail, outcome, peer FROM audit_entries "
        "WHERE id < ? AND ? IN ('', actor) AND ? IN ('', action) ORDER BY id DESC LIMIT ?",
        {before, filter.actor(), filter.action(), most}, [&entries](const Row& row) {
          entries.push_back(EntryOf(row));
          return absl::OkStatus();
        });
  }));
  return entries;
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
