// URLs signed with AWS Signature Version 4.

#ifndef SERVER_STORAGE_S3_SIGNING_H_
#define SERVER_STORAGE_S3_SIGNING_H_

#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "server/storage/s3/settings.h"

namespace buildml::server::s3 {

using Query = std::map<std::string, std::string>;

struct PresignRequest {
  std::string method;
  // The object's key, with the settings' prefix; empty for the bucket itself.
  std::string key;
  Query query;
  // When set, the URL takes a body of this size and no other.
  std::optional<int64_t> body_size;
  absl::Duration lifetime = absl::Hours(1);
  // The headers, by lower-case name, that the request must have.
  std::map<std::string, std::string> headers;
};

// A URL at `endpoint` that lets whoever holds it make that one request. It expires with the keys,
// if that is before the end of its lifetime.
std::string Sign(const Settings& settings, const Keys& keys, const std::string& endpoint,
                 const PresignRequest& presign, absl::Time now);

}  // namespace buildml::server::s3

#endif  // SERVER_STORAGE_S3_SIGNING_H_
