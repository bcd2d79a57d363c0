// Asking a cloud's metadata service whether this machine is about to be taken away.

#ifndef AGENT_HOST_CLOUD_NOTICES_H_
#define AGENT_HOST_CLOUD_NOTICES_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "agent/os/interrupt.h"

namespace buildml::agent {

enum class Cloud : uint8_t { kNone, kAws, kGcp, kAzure };

// Parses "none", "aws", "gcp" or "azure".
absl::StatusOr<Cloud> ParseCloud(absl::string_view name);

struct CloudSettings {
  Cloud cloud = Cloud::kNone;
  // The metadata service, with no "/" at its end. All three clouds have it at this address.
  std::string url = "http://169.254.169.254";
};

// The reason that AWS's document "spot/instance-action" gives for going away.
std::string DescribeAwsAction(absl::string_view document);
// The reason that Azure's list of scheduled events gives the machine `name`, or empty. The list
// also has the events of its neighbours.
absl::StatusOr<std::string> FindAzureEviction(absl::string_view document, const std::string& name);

// A client of one cloud's metadata service. It heeds only the notices that leave minutes or less,
// and acknowledges none. Not thread-safe.
class CloudNotices {
 public:
  CloudNotices(CloudSettings settings, Cancelled cancelled)
      : settings_(std::move(settings)), cancelled_(std::move(cancelled)) {}

  // Why the machine is going away, or empty if it stays.
  absl::StatusOr<std::string> Ask();

 private:
  enum class Method : uint8_t { kGet, kPut };

  absl::StatusOr<std::string> AskAws();
  absl::StatusOr<std::string> AskGcp() const;
  absl::StatusOr<std::string> AskAzure();
  // The reply's body without white space around it. kNotFound and kUnauthenticated are 404 and 401.
  absl::StatusOr<std::string> Call(Method method, const std::string& path,
                                   const std::string& header) const;

  const CloudSettings settings_;
  const Cancelled cancelled_;
  // These two are empty until they have been asked for.
  std::string aws_token_;
  std::string azure_name_;
};

}  // namespace buildml::agent

#endif  // AGENT_HOST_CLOUD_NOTICES_H_
