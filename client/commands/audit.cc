// The `audit` command.

#include "absl/time/time.h"
#include "buildml/v1/tokens.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/commands/long_list.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "common/api/times.h"
#include "common/base/status.h"

namespace buildml::client {
namespace {

struct AuditFlags {
  std::string actor;
  std::string action;
};

std::string AuditText(const std::vector<v1::AuditEntry>& entries, const Canvas& canvas) {
  Table table({"TIME (UTC)", "ACTOR", "ACTION", "OUTCOME", "DETAIL"});
  for (const v1::AuditEntry& entry : entries) {
    table.Add({{absl::FormatTime("%F %T", FromProto(entry.time()), absl::UTCTimeZone())},
               {entry.actor()},
               {entry.action()},
               {entry.outcome().empty() ? "unfinished" : entry.outcome(),
                entry.outcome() == "OK" ? Style::kPlain : Style::kRed},
               {entry.detail()}});
  }
  return table.Text(canvas);
}

absl::StatusOr<Exit> AuditCommand(const Options& options, const AuditFlags& flags,
                                  Console& console) {
  v1::ListAuditEntriesRequest request;
  request.set_actor(flags.actor);
  request.set_action(flags.action);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(auto entries, AskPages(server, &v1::AuditService::Stub::ListAuditEntries,
                                          request, &v1::ListAuditEntriesResponse::mutable_entries,
                                          LongListLimit(options)));
  return ReportLongList(options, console, std::move(entries), AuditText);
}

}  // namespace

void AddAuditCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<AuditFlags>();
  const Command audit = root.AddOnline("audit", "List administrative acts, newest first",
                                       Bind(AuditCommand, options, flags));
  audit.Text("--actor", "TOKEN", flags->actor, "Only those of the token with this name");
  audit.Text("--action", "METHOD", flags->action, "Only this kind, such as SetSecret");
  AddLongListFlag(audit, options);
}

}  // namespace buildml::client
