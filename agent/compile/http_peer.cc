#include "agent/compile/http_peer.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/units.h"

namespace buildml::agent {
namespace {

namespace http = boost::beast::http;

constexpr Bytes kLargestHead = KiB(16);
constexpr Bytes kLargestBody = GiB(16);
constexpr Bytes kBodyPiece = KiB(256);

}  // namespace

std::optional<HttpPeer::Request> HttpPeer::Next() {
  if (!keep_alive_) return std::nullopt;
  http::request_parser<http::empty_body> parser;
  parser.header_limit(kLargestHead.count());
  parser.body_limit(kLargestBody.count());
  for (bool starved = unread_.empty(); !parser.is_header_done(); starved = true) {
    if (starved && !Receive(kLargestHead.count(), absl::InfiniteFuture()).ok()) return std::nullopt;
    boost::beast::error_code error;
    unread_.erase(0, parser.put(boost::asio::buffer(unread_), error));
    if (error == http::error::body_limit) return Refuse(413);
    if (error && error != http::error::need_more) return Refuse(400);
  }
  if (parser.chunked()) return Refuse(411);
  const auto& head = parser.get();
  keep_alive_ = head.keep_alive();
  body_left_ = static_cast<int64_t>(parser.content_length().value_or(0));
  if (head.count(http::field::expect) > 0 && !Send("HTTP/1.1 100 Continue\r\n\r\n").ok()) {
    return std::nullopt;
  }
  return Request{std::string(head.method_string()), std::string(head.target()), body_left_};
}

absl::StatusOr<std::string> HttpPeer::ReadBody() {
  const auto size = static_cast<size_t>(std::min(body_left_, kBodyPiece.count()));
  const absl::Time deadline = SteadyNow() + patience_;
  while (unread_.size() < size) RETURN_IF_ERROR(Receive(size - unread_.size(), deadline));
  std::string piece = unread_.substr(0, size);
  unread_.erase(0, size);
  body_left_ -= std::ssize(piece);
  return piece;
}

absl::Status HttpPeer::Reply(int status) {
  while (body_left_ > 0) RETURN_IF_ERROR(ReadBody().status());
  return Send(Head(status, 0));
}

std::string HttpPeer::Head(int status, int64_t body_bytes) {
  const std::string reason(http::obsolete_reason(http::int_to_status(status)));
  return absl::StrCat("HTTP/1.1 ", status, " ", reason, "\r\nContent-Length: ", body_bytes,
                      "\r\n\r\n");
}

absl::Status HttpPeer::Send(absl::string_view bytes) const {
  const absl::Time deadline = SteadyNow() + patience_;
  while (!bytes.empty()) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
    if (sent < 0 && errno == EAGAIN) {
      RETURN_IF_ERROR(Await(POLLOUT, deadline));
      continue;
    }
    if (sent < 0) return absl::AbortedError("the job closed the connection");
    bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::Status HttpPeer::Receive(size_t most, absl::Time deadline) {
  RETURN_IF_ERROR(Await(POLLIN, deadline));
  const size_t before = unread_.size();
  unread_.resize(before + most);
  const ssize_t got = TEMP_FAILURE_RETRY(read(socket_, &unread_[before], most));
  unread_.resize(before + std::max<ssize_t>(got, 0));
  return got > 0 ? absl::OkStatus() : absl::AbortedError("the job closed the connection");
}

absl::Status HttpPeer::Await(int16_t events, absl::Time deadline) const {
  pollfd awaited = {socket_, events, 0};
  do {
    const absl::Duration left =
        std::clamp(deadline - SteadyNow(), absl::ZeroDuration(), absl::Hours(1));
    const timespec timeout = absl::ToTimespec(left);
    if (ppoll(&awaited, 1, &timeout, nullptr) > 0) return absl::OkStatus();
  } while (SteadyNow() < deadline);
  return absl::AbortedError("the job has stalled");
}

std::nullopt_t HttpPeer::Refuse(int status) const {
  Send(Head(status, 0)).IgnoreError();
  return std::nullopt;
}

}  // namespace buildml::agent
