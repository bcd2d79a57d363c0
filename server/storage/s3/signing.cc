#include "server/storage/s3/signing.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/digest.h"
#include "common/base/percent.h"
#include "common/base/status.h"
#include "common/http/posting.h"

namespace buildml::server::s3 {
namespace {

constexpr char kAlgorithm[] = "AWS4-HMAC-SHA256";

std::string Hmac(const std::string& key, absl::string_view text) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> code = {};
  unsigned int size = 0;
  BUILDML_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                     reinterpret_cast<const unsigned char*>(text.data()), text.size(), code.data(),
                     &size) != nullptr);
  return {code.begin(), code.begin() + size};
}

}  // namespace

std::string Sign(const Settings& settings, const Keys& keys, const std::string& endpoint,
                 const PresignRequest& presign, absl::Time now) {
  const size_t host_at = endpoint.find("://") + 3;
  std::string host = endpoint.substr(host_at);
  std::string path = "/" + PercentEncodePath(presign.key);
  if (settings.path_style) {
    path = absl::StrCat("/", settings.bucket, presign.key.empty() ? "" : path);
  } else {
    host = absl::StrCat(settings.bucket, ".", host);
  }
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%SZ", now, absl::UTCTimeZone());
  const std::string scope =
      absl::StrCat(time.substr(0, 8), "/", settings.region, "/s3/aws4_request");
  std::map<std::string, std::string> signed_headers = presign.headers;
  signed_headers["host"] = host;
  if (presign.body_size) signed_headers["content-length"] = absl::StrCat(*presign.body_size);
  std::string names;
  std::string headers;
  for (const auto& [name, value] : signed_headers) {
    absl::StrAppend(&names, names.empty() ? "" : ";", name);
    absl::StrAppend(&headers, name, ":", value, "\n");
  }

  Query query = presign.query;
  query["X-Amz-Algorithm"] = kAlgorithm;
  query["X-Amz-Credential"] = absl::StrCat(keys.id, "/", scope);
  query["X-Amz-Date"] = time;
  const absl::Duration lifetime = std::clamp(keys.expiry - now, absl::Seconds(1), presign.lifetime);
  query["X-Amz-Expires"] = absl::StrCat(absl::ToInt64Seconds(lifetime));
  if (!keys.session_token.empty()) query["X-Amz-Security-Token"] = keys.session_token;
  query["X-Amz-SignedHeaders"] = names;
  const std::string search = http::EncodeForm(query);
  const std::string request = absl::StrCat(presign.method, "\n", path, "\n", search, "\n", headers,
                                           "\n", names, "\nUNSIGNED-PAYLOAD");

  std::string key = "AWS4" + keys.secret;
  for (const absl::string_view part : absl::StrSplit(scope, '/')) key = Hmac(key, part);
  const std::string signature =
      Hmac(key, absl::StrCat(kAlgorithm, "\n", time, "\n", scope, "\n", Sha256Hex(request)));
  return absl::StrCat(endpoint.substr(0, host_at), host, path, "?", search,
                      "&X-Amz-Signature=", absl::BytesToHexString(signature));
}

}  // namespace buildml::server::s3
