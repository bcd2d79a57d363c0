#include "common/http/client.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/containment.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/authorities.h"

namespace buildml::http {
namespace {

constexpr int kMostRedirects = 5;
constexpr Bytes kMaxHeaders = KiB(64);
constexpr Bytes kBuffer = KiB(256);

constexpr int kPollMilliseconds = 100;
// How fast a registry is assumed to read a whole upload again before it answers. The time for that
// is added to the timeout.
constexpr Bytes kDigestedPerSecond = MiB(10);

using Url = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;
using Handle = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

struct Origin {
  std::string scheme;
  std::string host;
  std::string port;

  bool operator==(const Origin&) const = default;
};

struct Exchange {
  const Request* request = nullptr;
  CURL* curl = nullptr;
  absl::Time deadline;
  Reply reply;
  // Where the reply redirects to, if it does.
  std::string location;
  int64_t header_room = kMaxHeaders.count();
  int64_t body_room = 0;
  ByteSource source;
  // The last piece from `source`, and how much of it has gone.
  std::string piece;
  size_t piece_sent = 0;
  int64_t unsent = 0;
  // Why this side ended the exchange.
  absl::Status stopped;
};

absl::StatusOr<Origin> OriginOf(const std::string& url) {
  const Url parsed(curl_url(), curl_url_cleanup);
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
      absl::StrCat(Quote(url), " is not an HTTP or HTTPS address"));
}

size_t TakeHeader(char* data, size_t /*size*/, size_t count, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  exchange.header_room -= static_cast<int64_t>(count);
  if (exchange.header_room < 0) return 0;
  const absl::string_view line(data, count);
  if (absl::StartsWith(line, "HTTP/")) {
    // A status line starts a new reply. Any earlier headers were a proxy's or an interim reply's.
    exchange.reply.headers.clear();
    const std::vector<absl::string_view> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
    exchange.reply.reason =
        words.size() < 3 ? "" : std::string(absl::StripAsciiWhitespace(words[2]));
  } else if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
    std::string& value = exchange.reply.headers[absl::AsciiStrToLower(line.substr(0, colon))];
    absl::StrAppend(&value, value.empty() ? "" : ", ",
                    absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return count;
}

int StatusOf(CURL* curl) {
  int64_t status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

size_t TakeBody(char* data, size_t /*size*/, size_t count, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  if (exchange.request->sink && StatusOf(exchange.curl) == exchange.request->sink_status) {
    exchange.stopped = exchange.request->sink(absl::string_view(data, count));
    exchange.deadline = SteadyNow() + exchange.request->timeout;
    return exchange.stopped.ok() ? count : 0;
  }
  exchange.body_room -= static_cast<int64_t>(count);
  if (exchange.body_room < 0) return 0;
  exchange.reply.body.append(data, count);
  return count;
}

size_t GiveBody(char* data, size_t /*size*/, size_t room, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  if (exchange.unsent <= 0) return 0;
  if (exchange.piece_sent == exchange.piece.size()) {
    absl::StatusOr<std::string> piece = exchange.source();
    exchange.stopped = piece.status();
    if (!piece.ok()) return CURL_READFUNC_ABORT;
    exchange.piece = *std::move(piece);
    exchange.piece_sent = 0;
  }
  const size_t count = exchange.piece.copy(data, room, exchange.piece_sent);
  exchange.piece_sent += count;
  exchange.unsent -= static_cast<int64_t>(count);
  exchange.deadline = SteadyNow() + exchange.request->timeout;
  if (exchange.unsent <= 0) {
    exchange.deadline +=
        absl::Seconds(exchange.request->body_size.count() / kDigestedPerSecond.count());
  }
  return count;
}

int ContainSocket(void* /*context*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  return DropUnsentBytesAtClose(socket) ? CURL_SOCKOPT_OK : CURL_SOCKOPT_ERROR;
}

HeaderList Headers(const Request& request) {
  std::vector<std::string> lines = request.headers;
  lines.push_back(absl::StrCat("User-Agent: buildml/", ProgramVersion()));
  if (!request.authorization.empty()) {
    lines.push_back(absl::StrCat("Authorization: ", request.authorization));
  }
  curl_slist* list = nullptr;
  for (const std::string& line : lines) list = curl_slist_append(list, line.c_str());
  return {list, curl_slist_free_all};
}

// Refuses line breaks in headers, so that a token from a file or from another server's reply cannot
// add headers of its own.
absl::Status CheckHeaders(const Request& request) {
  const auto breaks_line = [](const std::string& text) {
    return text.find_first_of("\r\n") != std::string::npos;
  };
  if (breaks_line(request.authorization) ||
      std::any_of(request.headers.begin(), request.headers.end(), breaks_line)) {
    return absl::FailedPreconditionError("a token or another header has a line break in it");
  }
  return absl::OkStatus();
}

absl::Status Failure(CURLcode code, absl::string_view detail, const Request& request,
                     const Exchange& exchange) {
  if (exchange.header_room < 0 || exchange.body_room < 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the reply is larger than the limit of ",
                     FormatBytes(exchange.body_room < 0 ? request.max_body : kMaxHeaders)));
  }
  const std::string message = Printable(detail.empty() ? curl_easy_strerror(code) : detail);
  const bool lasting = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_URL_MALFORMAT ||
                       code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_WEIRD_SERVER_REPLY ||
                       // OpenSSL's words for trying TLS on a plain HTTP port.
                       absl::StrContains(detail, "wrong version number");
  return lasting ? absl::FailedPreconditionError(message) : absl::UnavailableError(message);
}

absl::Status SetMethod(Exchange& exchange) {
  using Method = Request::Method;
  const Request& request = *exchange.request;
  CURL* curl = exchange.curl;
  if (request.method == Method::kHead) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  if (request.method == Method::kDelete) curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "DELETE");
  if (request.method == Method::kPost) {
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "POST");
  } else if (request.method == Method::kPatch) {
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "PATCH");
  } else if (request.method != Method::kPut) {
    return absl::OkStatus();
  }
  if (request.open_body) {
    ASSIGN_OR_RETURN(exchange.source, request.open_body());
    exchange.unsent = request.body_size.count();
  }
  curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
  curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(exchange.unsent));
  curl_easy_setopt(curl, CURLOPT_READFUNCTION, GiveBody);
  curl_easy_setopt(curl, CURLOPT_READDATA, &exchange);
  if (exchange.unsent == 0) curl_easy_setopt(curl, CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
  return absl::OkStatus();
}

// Runs the exchange without curl_easy_perform, which would look for a cancellation only once a
// second.
absl::StatusOr<CURLcode> Perform(Exchange& exchange) {
  const Request& request = *exchange.request;
  KeptConnections own;
  KeptConnections& kept = request.connections == nullptr ? own : *request.connections;
  std::shared_ptr<void> driver = std::move(kept.driver);
  if (driver == nullptr) driver.reset(curl_multi_init(), curl_multi_cleanup);
  curl_multi_add_handle(driver.get(), exchange.curl);
  const absl::Cleanup detach = [&] { curl_multi_remove_handle(driver.get(), exchange.curl); };
  while (!request.cancelled || !request.cancelled()) {
    int count = 0;
    if (const CURLMcode code = curl_multi_perform(driver.get(), &count); code != CURLM_OK) {
      return absl::UnavailableError(curl_multi_strerror(code));
    }
    RETURN_IF_ERROR(exchange.stopped);
    if (const CURLMsg* done = curl_multi_info_read(driver.get(), &count)) {
      if (done->data.result == CURLE_OK) kept.driver = driver;
      return done->data.result;
    }
    if (SteadyNow() > exchange.deadline) {
      return absl::UnavailableError(
          absl::StrCat("the request timed out after ", HumanDuration(request.timeout)));
    }
    curl_multi_poll(driver.get(), nullptr, 0, kPollMilliseconds, nullptr);
  }
  return absl::CancelledError("cancelled");
}

absl::StatusOr<Exchange> Send(const Request& request, const Origin& origin) {
  static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  Exchange exchange = {.request = &request,
                       .deadline = SteadyNow() + request.timeout,
                       .body_room = request.max_body.count()};
  std::array<char, CURL_ERROR_SIZE> detail = {};
  const HeaderList headers = Headers(request);
  const Handle handle(kInitialized == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  CURL* curl = exchange.curl = handle.get();
  if (curl == nullptr) return absl::UnavailableError("libcurl did not start");
  RETURN_IF_ERROR(SetMethod(exchange));
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  if (!request.unix_socket.empty()) {
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, request.unix_socket.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  if (IsContained()) curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, ContainSocket);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBuffer.count());
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, kBuffer.count());
  if (!request.use_proxy || IsLoopbackHost(origin.host)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (!request.authorities_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, request.authorities_file.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  } else if (const std::string file = AuthoritiesFile(); !file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, TakeHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, TakeBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  ASSIGN_OR_RETURN(const CURLcode code, Perform(exchange));
  if (code != CURLE_OK) return Failure(code, detail.data(), request, exchange);
  exchange.source = nullptr;
  exchange.reply.status = StatusOf(curl);
  exchange.reply.url = request.url;
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) exchange.location = location;
  return exchange;
}

}  // namespace

SourceOpener FileSlice(int fd, int64_t offset, Bytes size) {
  return [fd, offset, end = offset + size.count()]() -> absl::StatusOr<ByteSource> {
    return ByteSource([fd, at = offset, end]() mutable -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(std::string piece, ReadAt(fd, at, std::min(end - at, kBuffer.count())));
      if (piece.empty() && at < end) return absl::DataLossError("the file has become shorter");
      at += std::ssize(piece);
      return piece;
    });
  };
}

std::string Reply::Header(const std::string& name) const {
  const auto header = headers.find(name);
  return header == headers.end() ? "" : header->second;
}

// Redirects are followed here, not by libcurl, so that credentials and the proxy are decided anew
// for each address.
absl::StatusOr<Reply> Fetch(const Request& request) {
  RETURN_IF_ERROR(CheckHeaders(request));
  Request hop = request;
  ASSIGN_OR_RETURN(Origin origin, OriginOf(hop.url));
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    ASSIGN_OR_RETURN(Exchange exchange, Send(hop, origin));
    if (exchange.location.empty() || !request.follow_redirects) return std::move(exchange.reply);
    ASSIGN_OR_RETURN(const Origin next, OriginOf(exchange.location));
    if (origin.scheme == "https" && next.scheme == "http") {
      return absl::FailedPreconditionError("the reply redirects from HTTPS to HTTP");
    }
    if (next != origin) hop.authorization.clear();
    hop.url = exchange.location;
    origin = next;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the reply redirects more than ", kMostRedirects, " times"));
}

absl::StatusOr<std::string> ResolveUrl(const std::string& base, const std::string& location) {
  const Url url(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (location.empty() || curl_url_set(url.get(), CURLUPART_URL, base.c_str(), 0) != CURLUE_OK ||
      curl_url_set(url.get(), CURLUPART_URL, location.c_str(), 0) != CURLUE_OK ||
      curl_url_get(url.get(), CURLUPART_URL, &text, 0) != CURLUE_OK) {
    return absl::FailedPreconditionError("the reply has no usable Location");
  }
  std::string resolved = text;
  curl_free(text);
  if (absl::StartsWith(base, "https:") && !absl::StartsWith(resolved, "https:")) {
    return absl::FailedPreconditionError("the reply's Location leads from HTTPS to HTTP");
  }
  return resolved;
}

bool SameOrigin(const std::string& a, const std::string& b) {
  const absl::StatusOr<Origin> first = OriginOf(a);
  const absl::StatusOr<Origin> second = OriginOf(b);
  return first.ok() && second.ok() && *first == *second;
}

bool IsPrivateUrl(const std::string& url) {
  const absl::StatusOr<Origin> origin = OriginOf(url);
  return origin.ok() && (origin->scheme == "https" || IsLoopbackHost(origin->host));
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

}  // namespace buildml::http
