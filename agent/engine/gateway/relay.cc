#include "agent/engine/gateway/relay.h"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <limits>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "agent/os/local_sockets.h"
#include "common/base/condition_variable.h"
#include "common/base/file.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

namespace http = boost::beast::http;
using RequestParser = http::request_parser<http::basic_dynamic_body<boost::beast::flat_buffer>>;

// The size limit of what is held in memory: any request's head, and the body of a "create" request.
constexpr Bytes kLargestHeld = MiB(4);

absl::string_view View(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string Head(const RequestParser::value_type& request, absl::string_view target) {
  std::string head = absl::StrCat(View(request.method_string()), " ", target, " HTTP/1.",
                                  request.version() % 10, "\r\n");
  for (const auto& field : request) {
    absl::StrAppend(&head, View(field.name_string()), ": ", View(field.value()), "\r\n");
  }
  return head + "\r\n";
}

// Whether `request` turns the connection into a raw stream, which no longer carries HTTP.
bool TakesOver(const RequestParser::value_type& request) {
  const absl::string_view target = View(request.target());
  const absl::string_view path = target.substr(0, target.find('?'));
  return request.count(http::field::upgrade) > 0 || absl::EndsWith(path, "/attach") ||
         (absl::StrContains(path, "/exec/") && absl::EndsWith(path, "/start"));
}

class Conversation {
 public:
  Conversation(int client, int engine, const GatewayRules& rules, PendingCreations& creations)
      : client_(client), engine_(engine), rules_(rules), creations_(creations) {}

  void PassRequests() {
    absl::Status status;
    while (status.ok()) status = PassRequest();
    if (absl::IsInvalidArgument(status)) Refuse(status);
    EndSending(engine_);
  }

  void PassReplies() {
    for (std::string bytes; !(bytes = ReceiveBytes(engine_)).empty();) {
      {
        const absl::MutexLock lock(&mutex_);
        answered_ = true;
        changed_.Signal();
      }
      if (!WriteAll(client_, bytes).ok()) break;
    }
    {
      const absl::MutexLock lock(&mutex_);
      over_ = true;
      changed_.Signal();
    }
    EndConnection(client_);
    EndConnection(engine_);
  }

 private:
  absl::Status PassRequest() {
    RequestParser parser;
    parser.header_limit(kLargestHeld.count());
    parser.body_limit(std::numeric_limits<int64_t>::max());
    while (!parser.is_header_done()) RETURN_IF_ERROR(Parse(parser).status());
    auto& request = parser.get();
    if (IsCreation(View(request.method_string()), View(request.target()))) return Create(parser);
    ASSIGN_OR_RETURN(const std::string target, RewriteTarget(View(request.target()), rules_));
    // Has the engine close the connection after its reply. A detached exec is answered in plain
    // HTTP, and later requests would then pass unchecked as part of the raw stream.
    if (TakesOver(request) && request.count(http::field::upgrade) == 0) request.keep_alive(false);
    RETURN_IF_ERROR(WriteAll(engine_, Head(request, target)));
    if (TakesOver(request)) return PassStream();
    while (!parser.is_done()) {
      ASSIGN_OR_RETURN(const std::string framed, Parse(parser));
      RETURN_IF_ERROR(WriteAll(engine_, framed));
      request.body().clear();
    }
    return absl::OkStatus();
  }

  absl::Status Create(RequestParser& parser) {
    auto& request = parser.get();
    while (!parser.is_done()) {
      RETURN_IF_ERROR(Parse(parser).status());
      if (std::cmp_greater(request.body().size(), kLargestHeld.count())) {
        return absl::InvalidArgumentError("the request is past " + FormatBytes(kLargestHeld));
      }
    }
    const std::string target(View(request.target()));
    const std::string asked(static_cast<const char*>(request.body().data().data()),
                            request.body().size());
    ASSIGN_OR_RETURN(const std::string body, RewriteCreation(target, asked, rules_));
    request.chunked(false);
    request.content_length(body.size());
    if (!creations_.Begin()) return absl::CancelledError("the gateway is closing");
    const absl::Cleanup end = [this] { creations_.End(); };
    {
      const absl::MutexLock lock(&mutex_);
      answered_ = false;
    }
    RETURN_IF_ERROR(WriteAll(engine_, Head(request, target) + body));
    const absl::MutexLock lock(&mutex_);
    while (!answered_ && !over_) changed_.Wait(&mutex_);
    return absl::OkStatus();
  }

  absl::Status PassStream() {
    do {
      RETURN_IF_ERROR(WriteAll(engine_, unread_));
    } while (!(unread_ = ReceiveBytes(client_)).empty());
    return absl::CancelledError("the client is done");
  }

  // Gives the parser its next piece, and returns that as the client sent it.
  absl::StatusOr<std::string> Parse(RequestParser& parser) {
    while (true) {
      boost::beast::error_code error = http::error::need_more;
      const size_t used = unread_.empty() ? 0 : parser.put(boost::asio::buffer(unread_), error);
      if (error && error != http::error::need_more) {
        return absl::InvalidArgumentError("cannot read the request: " + error.message());
      }
      if (used > 0) {
        std::string piece = unread_.substr(0, used);
        unread_.erase(0, used);
        return piece;
      }
      const std::string more = ReceiveBytes(client_);
      if (more.empty() || std::ssize(unread_) > kLargestHeld.count()) {
        return absl::CancelledError("the client is done");
      }
      unread_ += more;
    }
  }

  void Refuse(const absl::Status& why) const {
    const std::string body =
        nlohmann::json{{"message", absl::StrCat("buildml: ", why.message())}}.dump(
            -1, ' ', false, nlohmann::json::error_handler_t::replace);
    WriteAll(client_, absl::StrCat("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n",
                                   "Content-Type: application/json\r\nContent-Length: ",
                                   body.size(), "\r\n\r\n", body))
        .IgnoreError();
  }

  const int client_;
  const int engine_;
  const GatewayRules& rules_;
  PendingCreations& creations_;
  std::string unread_;

  absl::Mutex mutex_;
  ConditionVariable changed_;
  bool answered_ ABSL_GUARDED_BY(mutex_) = false;
  bool over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void Relay(int client, int engine, const GatewayRules& rules, PendingCreations& creations) {
  Conversation conversation(client, engine, rules, creations);
  const std::jthread replies([&conversation] { conversation.PassReplies(); });
  conversation.PassRequests();
}

}  // namespace buildml::agent
