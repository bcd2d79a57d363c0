#include "agent/host/cloud_notices.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/client.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kMetadataTimeout = absl::Seconds(5);

// The text under `key` of a JSON object, made fit for a message. Empty if there is none.
std::string NoticeField(const nlohmann::json& object, const char* key) {
  return Shorten(TextMember(object, key), 64);
}

}  // namespace

absl::StatusOr<Cloud> ParseCloud(absl::string_view name) {
  if (name == "none") return Cloud::kNone;
  if (name == "aws") return Cloud::kAws;
  if (name == "gcp") return Cloud::kGcp;
  if (name == "azure") return Cloud::kAzure;
  return absl::InvalidArgumentError(Quote(name) + " is not aws, gcp, azure or none");
}

std::string DescribeAwsAction(absl::string_view document) {
  // The document exists only after a notice, so it counts whatever it holds.
  const auto notice = nlohmann::json::parse(document, nullptr, /*allow_exceptions=*/false);
  const std::string action = NoticeField(notice, "action");
  const std::string time = NoticeField(notice, "time");
  return absl::StrCat("AWS will ", action.empty() ? "interrupt" : action, " this spot instance",
                      time.empty() ? "" : " at ", time);
}

absl::StatusOr<std::string> FindAzureEviction(absl::string_view document, const std::string& name) {
  const auto list = nlohmann::json::parse(document, nullptr, /*allow_exceptions=*/false);
  const auto events = list.find("Events");
  if (events == list.end() || !events->is_array()) {
    return absl::UnknownError("the reply is not a list of scheduled events");
  }
  const auto is_this_machine = [&name](const nlohmann::json& resource) {
    return resource.is_string() &&
           absl::EqualsIgnoreCase(resource.get_ref<const std::string&>(), name);
  };
  for (const nlohmann::json& event : *events) {
    const std::string type = NoticeField(event, "EventType");
    const auto resources = event.find("Resources");
    if ((type != "Preempt" && type != "Terminate") || resources == event.end() ||
        std::none_of(resources->begin(), resources->end(), is_this_machine)) {
      continue;
    }
    const std::string time = NoticeField(event, "NotBefore");
    return absl::StrCat("Azure will ", type == "Preempt" ? "evict" : "delete", " this machine",
                        time.empty() ? "" : " after ", time);
  }
  return "";
}

absl::StatusOr<std::string> CloudNotices::Ask() {
  switch (settings_.cloud) {
    case Cloud::kAws:
      return AskAws();
    case Cloud::kGcp:
      return AskGcp();
    case Cloud::kAzure:
      return AskAzure();
    case Cloud::kNone:
      break;
  }
  return "";
}

absl::StatusOr<std::string> CloudNotices::AskAws() {
  const auto get = [this](const std::string& item) -> absl::StatusOr<std::string> {
    for (bool is_fresh = aws_token_.empty();; is_fresh = true) {
      if (is_fresh) {
        aws_token_.clear();
        const absl::StatusOr<std::string> token =
            Call(Method::kPut, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds: 21600");
        // A 404 here must not pass for the absence of a notice.
        if (!token.ok()) return absl::UnavailableError(token.status().message());
        aws_token_ = *token;
      }
      absl::StatusOr<std::string> body = Call(Method::kGet, "/latest/meta-data/" + item,
                                              "X-aws-ec2-metadata-token: " + aws_token_);
      if (is_fresh || !absl::IsUnauthenticated(body.status())) return body;
    }
  };
  const absl::StatusOr<std::string> action = get("spot/instance-action");
  if (action.ok()) return DescribeAwsAction(*action);
  if (!absl::IsNotFound(action.status())) return action.status();
  // Only an instance of an Auto Scaling group has this item.
  const absl::StatusOr<std::string> state = get("autoscaling/target-lifecycle-state");
  if (absl::IsNotFound(state.status())) return "";
  RETURN_IF_ERROR(state.status());
  return *state == "Terminated" ? "AWS Auto Scaling will terminate this instance" : "";
}

absl::StatusOr<std::string> CloudNotices::AskGcp() const {
  ASSIGN_OR_RETURN(
      const std::string preempted,
      Call(Method::kGet, "/computeMetadata/v1/instance/preempted", "Metadata-Flavor: Google"));
  if (preempted == "TRUE") return "Google Cloud has preempted this machine";
  if (preempted == "FALSE") return "";
  return absl::UnknownError("expected TRUE or FALSE, not " + Quote(preempted));
}

absl::StatusOr<std::string> CloudNotices::AskAzure() {
  constexpr char kHeader[] = "Metadata: true";
  if (azure_name_.empty()) {
    ASSIGN_OR_RETURN(
        azure_name_,
        Call(Method::kGet, "/metadata/instance/compute/name?api-version=2021-02-01&format=text",
             kHeader));
  }
  ASSIGN_OR_RETURN(const std::string events,
                   Call(Method::kGet, "/metadata/scheduledevents?api-version=2020-07-01", kHeader));
  return FindAzureEviction(events, azure_name_);
}

absl::StatusOr<std::string> CloudNotices::Call(Method method, const std::string& path,
                                               const std::string& header) const {
  using HttpMethod = http::Request::Method;
  ASSIGN_OR_RETURN(
      const http::Reply reply,
      http::Fetch({.method = method == Method::kPut ? HttpMethod::kPut : HttpMethod::kGet,
                   .url = settings_.url + path,
                   .headers = {header},
                   .max_body = KiB(256),
                   .timeout = kMetadataTimeout,
                   .cancelled = cancelled_,
                   .follow_redirects = false,
                   .use_proxy = false}));
  if (reply.status == 200) return std::string(absl::StripAsciiWhitespace(reply.body));
  const std::string message = absl::StrCat(path, " answered HTTP ", reply.status);
  if (reply.status == 404) return absl::NotFoundError(message);
  return reply.status == 401 ? absl::UnauthenticatedError(message) : absl::UnknownError(message);
}

}  // namespace buildml::agent
