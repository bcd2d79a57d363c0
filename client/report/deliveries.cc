#include "client/report/deliveries.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/report/phrases.h"
#include "common/api/terms.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

std::string DeliveryHeading(const v1::Delivery& delivery, absl::Time now) {
  const v1::Event& event = delivery.event();
  std::string text =
      absl::StrCat("delivery ", delivery.id(), ", ", Relative(delivery.receive_time(), now),
                   " from ", EnumWord(delivery.source()));
  if (delivery.replay_of() != 0) absl::StrAppend(&text, " (replay of ", delivery.replay_of(), ")");
  if (event.kind() == v1::EVENT_KIND_UNSPECIFIED) return text;
  absl::StrAppend(&text, ": ", Spaced(EnumWord(event.kind())));
  for (const char* name : {"action", "type"}) {
    if (event.values().contains(name)) absl::StrAppend(&text, " ", event.values().at(name));
  }
  absl::StrAppend(&text, ", ", absl::StripPrefix(event.ref(), "refs/heads/"));
  if (!event.commit().empty()) absl::StrAppend(&text, " at ", event.commit().substr(0, 12));
  if (!event.actor().empty()) absl::StrAppend(&text, " by ", event.actor());
  return text;
}

std::string OutcomeSentence(const v1::PipelineOutcome& outcome) {
  if (outcome.reason().empty()) {
    return absl::StrCat(outcome.pipeline(), " started run ", outcome.run_id());
  }
  return absl::StrCat(
      outcome.pipeline(),
      outcome.failed() ? " could not start: " : " did not start: ", outcome.reason());
}

std::string DeliveryLines(const v1::Delivery& delivery) {
  std::string text;
  const auto add = [&text](const std::string& line) { text += Indented(line, 2); };
  if (delivery.state() == v1::DELIVERY_STATE_PENDING) {
    const char* const lead = delivery.retries() > 0 ? "will try again: " : "";
    add(delivery.reason().empty() ? "waiting for its turn" : lead + delivery.reason());
    return text;
  }
  if (!delivery.reason().empty() && delivery.pipelines().empty()) add(delivery.reason());
  for (const v1::PipelineOutcome& outcome : delivery.pipelines()) add(OutcomeSentence(outcome));
  for (const v1::CommitStatus& status : delivery.statuses()) {
    if (status.error().empty()) continue;
    add(absl::StrCat("the status \"", status.context(), "\" has not been set: ", status.error()));
  }
  return text;
}

}  // namespace

std::string DeliveriesText(const std::vector<v1::Delivery>& deliveries, absl::Time now,
                           const Canvas& canvas) {
  if (deliveries.empty()) return "no deliveries\n";
  std::string text;
  for (const v1::Delivery& delivery : deliveries) {
    const Style style = delivery.state() == v1::DELIVERY_STATE_FAILED ? Style::kRed : Style::kBold;
    absl::StrAppend(&text, canvas.Paint(style, Printable(DeliveryHeading(delivery, now))), "\n",
                    DeliveryLines(delivery));
  }
  return text;
}

}  // namespace buildml::client
