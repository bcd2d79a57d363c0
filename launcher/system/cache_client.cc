#include "launcher/system/cache_client.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <zstd.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/api/compile_folder.h"
#include "common/base/status.h"

namespace buildml::launcher {
namespace {

// The longest that the agent may be silent in a request that waits for no lease.
constexpr absl::Duration kAgentPatience = absl::Minutes(5);
// A launcher holds an entry in memory, a few times over.
constexpr Bytes kLargestEntry = GiB(1);

std::string Compress(const std::string& bytes) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size =
      ZSTD_compress2(context.get(), packed.data(), packed.size(), bytes.data(), bytes.size());
  packed.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return packed;
}

std::optional<std::string> Decompress(const std::string& packed) {
  // The two values that mean an error are larger than any entry.
  const uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > static_cast<uint64_t>(kLargestEntry.count())) return std::nullopt;
  std::string bytes(size, '\0');
  if (ZSTD_decompress(bytes.data(), size, packed.data(), packed.size()) != size) {
    return std::nullopt;
  }
  return bytes;
}

absl::StatusOr<Fd> Connect(const Path& folder, absl::Duration patience) {
  // A socket's address holds 107 bytes, which the folder's own path may exceed.
  ASSIGN_OR_RETURN(const Fd opened, OpenFile(folder, O_PATH | O_DIRECTORY));
  sockaddr_un address = {.sun_family = AF_UNIX};
  absl::StrCat("/proc/self/fd/", opened.get(), "/", compile_folder::kSocket)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit = absl::ToTimeval(patience);
  if (setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
      setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
      connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return ErrnoError("cannot reach the agent");
  }
  return connection;
}

// Unlike WriteAll, it raises no SIGPIPE, which compilers must inherit as it was.
absl::Status SendAll(const Fd& connection, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(connection.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return ErrnoError("cannot write to the agent");
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CacheClient::Reply> CacheClient::Exchange(absl::string_view method,
                                                         const std::string& target,
                                                         absl::string_view body,
                                                         absl::Duration patience) const {
  namespace http = boost::beast::http;
  ASSIGN_OR_RETURN(Fd connection, Connect(folder_, patience));
  RETURN_IF_ERROR(SendAll(
      connection, absl::StrCat(method, " ", target, " HTTP/1.1\r\nHost: agent\r\nContent-Length: ",
                               body.size(), "\r\n\r\n")));
  // The agent may refuse a body before it has read it all, and its reply then says why.
  SendAll(connection, body).IgnoreError();

  http::response_parser<http::string_body> parser;
  parser.body_limit(kLargestEntry.count());
  parser.eager(true);
  std::string unparsed;
  std::string piece(KiB(64).count(), '\0');
  while (!parser.is_done()) {
    const ssize_t got = recv(connection.get(), piece.data(), piece.size(), 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return absl::UnavailableError("the agent did not answer");
    unparsed.append(piece, 0, got);
    boost::system::error_code error;
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    if (error && error != http::error::need_more) return absl::DataLossError(error.message());
  }
  return Reply{parser.get().result_int(), std::move(parser.get().body()), std::move(connection)};
}

CacheClient::Reply CacheClient::Ask(absl::string_view method, const std::string& target,
                                    absl::string_view body) {
  if (down_) return {};
  Reply reply = Exchange(method, target, body, kAgentPatience).value_or(Reply{});
  if (reply.status == 0 || reply.status == 503) down_ = true;
  return reply;
}

bool CacheClient::Get(const std::string& key, google::protobuf::MessageLite& entry) {
  const Reply reply = Ask("GET", "/units/" + key);
  const std::optional<std::string> bytes =
      reply.status == 200 ? Decompress(reply.body) : std::nullopt;
  if (bytes && entry.ParseFromString(*bytes)) return true;
  entry.Clear();
  return false;
}

void CacheClient::Put(const std::string& key, const google::protobuf::MessageLite& entry) {
  if (down_ || entry.ByteSizeLong() > static_cast<size_t>(kLargestEntry.count())) return;
  Ask("PUT", "/units/" + key, Compress(entry.SerializeAsString()));
}

Lease CacheClient::TryLease(const std::string& key) {
  Reply reply = Ask("POST", "/leases/" + key);
  if (reply.status != 200) return {.is_taken = reply.status == 409};
  return {.connection = std::move(reply.connection)};
}

Lease CacheClient::AwaitLease(const std::string& key, absl::Duration patience) {
  return {Exchange("POST", "/leases/" + key + "?wait", "", patience).value_or(Reply{}).connection};
}

}  // namespace buildml::launcher
