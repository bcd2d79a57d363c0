#include "client/commands/triggers.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "buildml/v1/triggers.grpc.pb.h"
#include "client/commands/connect.h"
#include "client/commands/follow.h"
#include "client/commands/outputs.h"
#include "client/remote/calls.h"
#include "client/report/deliveries.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

using TriggerStub = v1::TriggerService::Stub;

constexpr int kDeliveriesListed = 20;

struct TriggerFlags {
  std::string commit;
  std::string before;
  std::string base;
  std::vector<std::string> labels;
  bool closed = false;
  std::string type;
  std::map<std::string, std::string> values;
};

struct ReplayFlags {
  int64_t delivery_id = 0;
};

absl::StatusOr<int64_t> ParseDeliveryId(absl::string_view text) {
  int64_t id = 0;
  if (absl::SimpleAtoi(text, &id) && id > 0) return id;
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not a delivery's id"));
}

absl::StatusOr<v1::Delivery> AwaitDelivery(const Server& server, v1::Delivery delivery,
                                           Console& console) {
  v1::GetDeliveryRequest request;
  request.set_delivery_id(delivery.id());
  request.set_wait(true);
  while (delivery.state() == v1::DELIVERY_STATE_PENDING) {
    ASSIGN_OR_RETURN(const auto response, Ask(server, &TriggerStub::GetDelivery, request));
    const v1::Delivery& now = response.delivery();
    if (now.state() == v1::DELIVERY_STATE_PENDING && !now.reason().empty() &&
        now.reason() != delivery.reason()) {
      console.Note(absl::StrCat(now.retries() > 0 ? "the server will try again: " : "",
                                Printable(now.reason())));
    }
    delivery = now;
  }
  return delivery;
}

// Waits for a run, fetches its outputs if asked, and adds its document to `runs`. Nothing goes to
// standard output, because with --json the caller prints one document.
absl::StatusOr<Exit> AwaitRunQuietly(const Server& server, int64_t run_id, const Options& options,
                                     Console& console, std::vector<Json>& runs) {
  v1::WatchRunRequest request;
  request.set_run_id(run_id);
  RETURN_IF_ERROR(
      server.WatchRun(request, absl::InfiniteFuture(), [](const v1::WatchRunResponse&) {}));
  RunView view;
  ASSIGN_OR_RETURN(view.run, server.GetRun(run_id));
  ASSIGN_OR_RETURN(view.jobs, server.ListJobs(run_id));
  if (!options.output.empty()) {
    RETURN_IF_ERROR(
        FetchOutputs(server, view.jobs, options.output, console, Console::Stream::kErr).status());
  }
  runs.push_back(RunDocument(view));
  return view.run.state() == v1::RUN_STATE_SUCCEEDED ? Exit::kSuccess : Exit::kRunFailed;
}

absl::StatusOr<Exit> FollowDelivery(const Server& server, const v1::Delivery& sent,
                                    const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const v1::Delivery delivery, AwaitDelivery(server, sent, console));
  if (!options.json) console.Print(DeliveriesText({delivery}, absl::Now(), console.GetCanvas()));
  Exit worst = delivery.state() == v1::DELIVERY_STATE_DONE ? Exit::kSuccess : Exit::kRunFailed;
  std::vector<Json> runs;
  for (const v1::PipelineOutcome& outcome : delivery.pipelines()) {
    if (outcome.run_id() == 0 || options.detach) continue;
    ASSIGN_OR_RETURN(
        const Exit exit,
        options.json ? AwaitRunQuietly(server, outcome.run_id(), options, console, runs)
                     : Follow(server, outcome.run_id(), Following::kProgress, options, console));
    worst = std::max(worst, exit);
  }
  if (options.json) console.Print(Json(delivery).With("runs", Json(runs)).Document());
  return worst;
}

absl::StatusOr<Exit> TriggerCommand(const Options& options, const TriggerFlags& flags,
                                    Console& console) {
  v1::TriggerRequest request;
  request.set_repository(options.repository);
  request.set_ref(options.ref);
  request.set_commit(flags.commit);
  request.set_before(flags.before);
  request.set_base_branch(flags.base);
  request.mutable_labels()->Assign(flags.labels.begin(), flags.labels.end());
  request.set_closed(flags.closed);
  request.set_type(flags.type);
  request.mutable_values()->insert(flags.values.begin(), flags.values.end());
  // With a key, the call can be repeated if its reply is lost.
  request.set_idempotency_key(options.idempotency_key.empty() ? RandomHex(16)
                                                              : options.idempotency_key);
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(const auto response, Ask(server, &TriggerStub::Trigger, request));
  return FollowDelivery(server, response.delivery(), options, console);
}

absl::StatusOr<Exit> ReplayCommand(const Options& options, const ReplayFlags& flags,
                                   Console& console) {
  v1::ReplayDeliveryRequest request;
  request.set_delivery_id(flags.delivery_id);
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(const auto response, AskOnce(server, &TriggerStub::ReplayDelivery, request));
  return FollowDelivery(server, response.delivery(), options, console);
}

absl::StatusOr<Exit> DeliveriesCommand(const Options& options, Console& console) {
  v1::ListDeliveriesRequest request;
  request.set_repository(options.name);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const std::vector<v1::Delivery> deliveries,
                   AskPages(server, &TriggerStub::ListDeliveries, request,
                            &v1::ListDeliveriesResponse::mutable_deliveries,
                            options.limit.value_or(kDeliveriesListed)));
  console.Print(options.json ? Json::Array(deliveries).Document()
                             : DeliveriesText(deliveries, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

void AddDeliveryFollowingFlags(const Command& command, Options& options) {
  const Flag output =
      command.Text("-o,--output", "DIR", options.output, "Fetch the outputs when the runs end");
  command.Switch("-d,--detach", options.detach, "Say what was started, and do not wait for it")
      .Excludes(output);
  AddPatienceFlag(command, options);
}

}  // namespace

void AddTriggerCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<TriggerFlags>();
  const Command trigger =
      root.AddOnline("trigger", "Report a push or a pull request, and follow the runs it starts",
                     Bind(TriggerCommand, options, flags));
  trigger.Text("--repo", "NAME", options.repository, "A registered repository").Required();
  trigger
      .Text("--ref", "REF", options.ref,
            "A branch, a tag, refs/pull/N/head or refs/merge-requests/N/head")
      .Required();
  trigger.Text("--commit", "ID", flags->commit, "In full (default: what the ref names)");
  trigger.Text("--before", "ID", flags->before, "What the ref named before the push, for `paths`");
  trigger.Text("--base", "BRANCH", flags->base, "What the pull request would be merged into");
  trigger.Repeated("--label", "LABEL", flags->labels, "A label of the pull request");
  trigger.Switch("--closed", flags->closed, "The pull request was closed: cancel its runs");
  trigger.Text("--type", "TYPE", flags->type, "Send an event of this type for `on.external`");
  trigger.Pairs("--value", flags->values, "Set event.values.NAME");
  trigger.Text("--idempotency-key", "KEY", options.idempotency_key,
               "The same event under the same key starts nothing more");
  AddDeliveryFollowingFlags(trigger, options);
}

void AddDeliveryCommands(const Command& root, Options& options) {
  AddNamed(root, "deliveries", "List recent events, and what each started or why it did not",
           Bind(DeliveriesCommand, options), options)
      .Parsed("--limit", "N", options.limit, ParseCount, "How many (default 20; 0 for all)");
  const auto flags = std::make_shared<ReplayFlags>();
  const Command replay = root.AddOnline("replay", "Act on a delivery again, and follow its runs",
                                        Bind(ReplayCommand, options, flags));
  replay.Parsed("DELIVERY", "", flags->delivery_id, ParseDeliveryId, "Its id").Required();
  AddDeliveryFollowingFlags(replay, options);
}

}  // namespace buildml::client
