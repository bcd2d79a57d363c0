#include "agent/cluster/kube/watch_stream.h"

#include "absl/strings/ascii.h"
#include "agent/cluster/kube/api_client.h"
#include "common/base/json_members.h"

namespace buildml::agent::kube {

bool WatchStream::Take(absl::string_view piece) {
  while (!failure_ && !piece.empty()) {
    const size_t end = piece.find('\n');
    const absl::string_view part = piece.substr(0, end);
    if (std::ssize(line_) + std::ssize(part) > kLargestWatchEvent.count()) {
      failure_ = {.message = "an event is larger than " + FormatBytes(kLargestWatchEvent)};
      break;
    }
    line_.append(part.data(), part.size());
    if (end == absl::string_view::npos) break;
    piece.remove_prefix(end + 1);
    if (!absl::StripAsciiWhitespace(line_).empty()) TakeEvent(line_);
    line_.clear();
  }
  return !failure_;
}

void WatchStream::TakeEvent(absl::string_view line) {
  const nlohmann::json event = ParseObject(line);
  const std::string type = TextMember(event, "type");
  const nlohmann::json& object = MemberOf(event, "object");
  if (type == "ERROR") {
    failure_ = ReadFailure(object);
    return;
  }
  std::string version = MetadataText(object, "resourceVersion");
  const bool is_change = type == "ADDED" || type == "MODIFIED" || type == "DELETED";
  if (version.empty() || (!is_change && type != "BOOKMARK")) {
    failure_ = {.message = "the API server sent something that is not an event"};
    return;
  }
  if (is_change) handler_(object, type == "DELETED");
  version_ = std::move(version);
}

}  // namespace buildml::agent::kube
