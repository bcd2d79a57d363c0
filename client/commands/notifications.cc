// The `notifications` commands.

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "buildml/v1/notifications.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "client/report/phrases.h"
#include "common/base/status.h"

namespace buildml::client {
namespace {

std::string ReceiversText(const v1::ListReceiversResponse& listed, const Canvas& canvas) {
  if (listed.receivers().empty()) return "the server's settings have no `notifications`\n";
  Table table({"RECEIVER", "FORMAT", "UNSENT", "DROPPED", "LAST SENT", "ERROR"});
  for (const v1::Receiver& receiver : listed.receivers()) {
    table.Add(
        {{receiver.name()},
         {receiver.format()},
         {absl::StrCat(receiver.unsent())},
         {absl::StrCat(receiver.dropped())},
         {receiver.has_last_sent_time() ? Relative(receiver.last_sent_time(), absl::Now()) : "-"},
         {receiver.error(), Style::kRed}});
  }
  return table.Text(canvas);
}

absl::StatusOr<Exit> ListReceiversCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(
      const v1::ListReceiversResponse listed,
      Ask(server, &v1::NotificationService::Stub::ListReceivers, v1::ListReceiversRequest()));
  console.Print(options.json ? Json::Array(listed.receivers()).Document()
                             : ReceiversText(listed, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> TestReceiverCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::TestReceiverRequest request;
  request.set_name(options.name);
  RETURN_IF_ERROR(AskOnce(server, &v1::NotificationService::Stub::TestReceiver, request).status());
  return Report(options, console, Json(), options.name + " took the message");
}

}  // namespace

void AddNotificationCommands(const Command& root, Options& options) {
  const Command notifications =
      root.AddOnline("notifications", "Show how sending to each receiver of notifications goes",
                     Bind(ListReceiversCommand, options));
  AddNamed(notifications, "test", "Send a test message to a receiver",
           Bind(TestReceiverCommand, options), options);
}

}  // namespace buildml::client
