#include "server/registry/http_client.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr int kMostRedirects = 5;
constexpr Bytes kMaxHeaders = KiB(64);

using Handle = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

struct Origin {
  std::string scheme;
  std::string host;
  std::string port;

  bool operator==(const Origin&) const = default;
};

struct Exchange {
  HttpReply reply;
  // Where the reply redirects to, if it does.
  std::string location;
  int64_t header_room = kMaxHeaders.count();
  int64_t body_room = 0;
};

absl::StatusOr<Origin> OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&parsed](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    std::string value = text == nullptr ? "" : absl::AsciiStrToLower(text);
    curl_free(text);
    return value;
  };
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK) {
    Origin origin = {part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT)};
    if (origin.scheme == "http" || origin.scheme == "https") return origin;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("\"", Printable(url.substr(0, 200)), "\" is not an HTTP or HTTPS address"));
}

size_t TakeHeader(char* data, size_t /*size*/, size_t count, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  exchange.header_room -= static_cast<int64_t>(count);
  if (exchange.header_room < 0) return 0;
  const absl::string_view line(data, count);
  if (absl::StartsWith(line, "HTTP/")) {
    // What came before was a proxy's reply or an interim one.
    exchange.reply.headers.clear();
  } else if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
    std::string& value = exchange.reply.headers[absl::AsciiStrToLower(line.substr(0, colon))];
    absl::StrAppend(&value, value.empty() ? "" : ", ",
                    absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return count;
}

size_t TakeBody(char* data, size_t /*size*/, size_t count, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  exchange.body_room -= static_cast<int64_t>(count);
  if (exchange.body_room < 0) return 0;
  exchange.reply.body.append(data, count);
  return count;
}

HeaderList Headers(const HttpRequest& request) {
  std::vector<std::string> lines = request.headers;
  lines.push_back(absl::StrCat("User-Agent: buildml/", ProgramVersion()));
  if (!request.bearer_token.empty()) {
    lines.push_back(absl::StrCat("Authorization: Bearer ", request.bearer_token));
  }
  curl_slist* list = nullptr;
  for (const std::string& line : lines) list = curl_slist_append(list, line.c_str());
  return {list, curl_slist_free_all};
}

absl::Status Failure(CURLcode code, absl::string_view detail, const HttpRequest& request,
                     const Exchange& exchange) {
  if (exchange.header_room < 0 || exchange.body_room < 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the reply is larger than the limit of ",
                     FormatBytes(exchange.body_room < 0 ? request.max_body : kMaxHeaders)));
  }
  const std::string message = Printable(detail.empty() ? curl_easy_strerror(code) : detail);
  const bool lasting = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_URL_MALFORMAT ||
                       code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_WEIRD_SERVER_REPLY ||
                       absl::StrContains(detail, "wrong version number");  // TLS to an HTTP port.
  return lasting ? absl::FailedPreconditionError(message) : absl::UnavailableError(message);
}

absl::StatusOr<Exchange> Send(const HttpRequest& request, const Origin& origin,
                              absl::Time deadline) {
  static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  Exchange exchange = {.body_room = request.max_body.count()};
  std::array<char, CURL_ERROR_SIZE> detail = {};
  const HeaderList headers = Headers(request);
  const Handle handle(kInitialized == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::UnavailableError("libcurl did not start");
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.method == HttpRequest::Method::kHead ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                   std::max<int64_t>(absl::ToInt64Milliseconds(deadline - absl::Now()), 1));
  if (IsLoopbackHost(origin.host)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (const char* authorities = std::getenv("SSL_CERT_FILE"); authorities != nullptr) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
  }
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, TakeHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, TakeBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
    return Failure(code, detail.data(), request, exchange);
  }
  int64_t status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  exchange.reply.status = static_cast<int>(status);
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) exchange.location = location;
  return exchange;
}

}  // namespace

std::string HttpReply::Header(const std::string& name) const {
  const auto header = headers.find(name);
  return header == headers.end() ? "" : header->second;
}

// Redirects are followed here, not by libcurl, so that the token and the proxy are decided anew
// for each address.
absl::StatusOr<HttpReply> Fetch(const HttpRequest& request) {
  const absl::Time deadline = absl::Now() + request.timeout;
  HttpRequest hop = request;
  ASSIGN_OR_RETURN(Origin origin, OriginOf(hop.url));
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    ASSIGN_OR_RETURN(Exchange exchange, Send(hop, origin, deadline));
    if (exchange.location.empty()) return std::move(exchange.reply);
    ASSIGN_OR_RETURN(const Origin next, OriginOf(exchange.location));
    if (origin.scheme == "https" && next.scheme == "http") {
      return absl::FailedPreconditionError("the reply redirects from HTTPS to HTTP");
    }
    if (next != origin) hop.bearer_token.clear();
    hop.url = exchange.location;
    origin = next;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the reply redirects more than ", kMostRedirects, " times"));
}

bool IsLoopbackHost(absl::string_view host) {
  if (absl::ConsumePrefix(&host, "[")) {
    in6_addr address = {};
    return inet_pton(AF_INET6, std::string(host.substr(0, host.find(']'))).c_str(), &address) ==
               1 &&
           IN6_IS_ADDR_LOOPBACK(&address);
  }
  const std::string name(host.substr(0, host.find(':')));
  in_addr address = {};
  return name == "localhost" || (inet_pton(AF_INET, name.c_str(), &address) == 1 &&
                                 ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

std::string UrlEscape(absl::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

}  // namespace buildml::server
