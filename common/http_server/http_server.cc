#include "common/http_server/http_server.h"

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <future>
#include <set>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/peer_address.h"
#include "common/base/rate_limiter.h"
#include "common/base/worker_pool.h"
#include "common/http_server/wire.h"

namespace buildml::server {

namespace asio = boost::asio;
using asio::ip::tcp;

struct HttpServer::Parts {
  HttpOptions options;
  HttpRoutes routes;
  // The routes until SetRoutes, of a server that awaits it.
  HttpRoutes first_routes;
  std::optional<asio::ssl::context> tls;
  // The fields above, those down to `large_bodies`, and `shares` belong to the one thread that runs
  // `context`.
  bool is_handed_over = false;
  // The connections that HandOver waits for, and those that are between two requests.
  std::set<tcp::socket*> awaited;
  std::set<tcp::socket*> idle;
  int refusing = 0;
  Bytes large_bodies;
  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  std::optional<ConnectionShares> shares;
  // Two pools run the handlers, so that downloads, uploads and pages, which can wait long for
  // storage, do not hold up a webhook or a probe. The key is the caller's network.
  WorkerPool slow_workers{{.threads = 48, .threads_per_key = 32}};
  WorkerPool prompt_workers{{.threads = 24, .threads_per_key = 16}};
  // The replies that `options.hold` delays wait here, and so keep no handler from running.
  WorkerPool holding_workers{{.threads = 4}};
  std::thread thread;
};

namespace {

namespace beast = boost::beast;
using Parser = beast::http::request_parser<beast::http::buffer_body>;

// Past this many refusals under way, a connection that is refused is closed without a reply.
constexpr int kMostRefusals = 64;
constexpr absl::Duration kWaitWhenCrowded = absl::Seconds(5);
constexpr Bytes kMaxHeader = KiB(16);
// Request bodies larger than kSmallBody share kLargeBodyBudget of memory, so that they cannot crowd
// out ordinary ones. For a route whose max_body exceeds the budget, max_body is the budget.
constexpr Bytes kSmallBody = KiB(64);
constexpr Bytes kLargeBodyBudget = MiB(64);
constexpr Bytes kSlowestBodyPerSecond = KiB(64);
constexpr Bytes kReadPiece = KiB(16);
constexpr Bytes kReplyPiece = KiB(256);
constexpr absl::Duration kWritePatience = absl::Minutes(1);
// How often a wait for the server's start, or for the end of its requests, looks again.
constexpr std::chrono::milliseconds kLookAgain(10);

// How far a request's body has come.
struct BodyProgress {
  Bytes size;
  // The time spent waiting for the caller, which leaves out the route's own work.
  absl::Duration waited;
  std::string buffer = std::string(kReadPiece.count(), '\0');
};

// One caller's connection.
class Exchange {
 public:
  Exchange(HttpServer::Parts& server, tcp::socket socket, std::string network)
      : server_(server), network_(std::move(network)), plain_(std::move(socket)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { ListIn(nullptr); }

  asio::awaitable<void> Serve() {
    ListIn(&server_.awaited);
    Allow(server_.options.patience);
    co_await ShakeHands();
    if (error_) co_return;
    for (bool more = true; more;) {
      more = co_await ServeOne();
      // The hand-over may have come while the reply was being sent.
      if (server_.is_handed_over) more = false;
      ListIn(more ? &server_.idle : nullptr);
    }
    co_await Drain();
  }

  asio::awaitable<void> Refuse(HttpReply reply) {
    Allow(server_.options.patience);
    co_await ShakeHands();
    if (error_) co_return;
    co_await SendReply(std::move(reply), /*with_body=*/true, /*keep_alive=*/false);
    co_await Drain();
  }

 private:
  // Puts the connection in one of the server's two sets, or in neither.
  void ListIn(std::set<tcp::socket*>* set) {
    server_.awaited.erase(&plain_.socket());
    server_.idle.erase(&plain_.socket());
    if (set != nullptr) set->insert(&plain_.socket());
  }

  asio::awaitable<void> AwaitRoutes(const Parser& parser) {
    const std::string target(parser.get().target());
    if (std::ranges::count(server_.first_routes, target, &HttpRoute::path) > 0) co_return;
    while (server_.options.awaits_routes) {
      asio::steady_timer pause(server_.context, kLookAgain);
      co_await pause.async_wait(asio::use_awaitable);
    }
  }

  // Reads what is left before the socket is closed. Closing with unread bytes would reset the
  // connection, and the caller could lose an error reply.
  asio::awaitable<void> Drain() {
    shutdown(plain_.socket().native_handle(), SHUT_WR);
    Allow(absl::Seconds(1));
    while (!error_) co_await plain_.async_read_some(asio::buffer(piece_), Token());
  }

  asio::redirect_error_t<asio::use_awaitable_t<>> Token() { return {asio::use_awaitable, error_}; }
  void Allow(absl::Duration time) { plain_.expires_after(absl::ToChronoNanoseconds(time)); }

  // Its result is in `error_`. GCC 12.2 miscompiles a co_await in a condition, if the function
  // declares no variable.
  asio::awaitable<void> ShakeHands() {
    if (!server_.tls) co_return;
    tls_.emplace(plain_, *server_.tls);
    co_await tls_->async_handshake(asio::ssl::stream_base::server, Token());
  }

  asio::awaitable<void> Receive() {
    size_t size = 0;
    if (tls_) {
      size = co_await tls_->async_read_some(asio::buffer(piece_), Token());
    } else {
      size = co_await plain_.async_read_some(asio::buffer(piece_), Token());
    }
    unparsed_.append(piece_.data(), size);
  }

  asio::awaitable<void> Send(absl::string_view bytes) {
    Allow(kWritePatience);
    const asio::const_buffer buffer(bytes.data(), bytes.size());
    if (tls_) {
      co_await asio::async_write(*tls_, buffer, Token());
    } else {
      co_await asio::async_write(plain_, buffer, Token());
    }
  }

  // Runs `work` on the pool of the request's route.
  asio::awaitable<void> Offload(const std::function<void()>& work) {
    const auto start = [this, &work](auto resume) {
      const auto held = std::make_shared<decltype(resume)>(std::move(resume));
      workers_->Post(network_, [&context = server_.context, &work, held] {
        std::exception_ptr thrown;
        try {
          work();
        } catch (const std::exception&) {
          thrown = std::current_exception();
        }
        asio::post(context, [resume = std::move(*held), thrown]() mutable { resume(thrown); });
      });
    };
    return asio::async_initiate<const asio::use_awaitable_t<>&, void(std::exception_ptr)>(
        start, asio::use_awaitable);
  }

  asio::awaitable<void> Hold(const HttpRoute& route, HttpReply& reply) {
    const std::function<absl::Status()> wait = server_.options.hold(route);
    if (wait == nullptr) co_return;
    absl::Status status;
    const std::function<void()> work = [&] { status = wait(); };
    WorkerPool* const own = std::exchange(workers_, &server_.holding_workers);
    co_await Offload(work);
    workers_ = own;
    if (!status.ok()) reply = ErrorReply(status);
  }

  // Gives the parser more of the request. False if the request is malformed.
  asio::awaitable<bool> Feed(Parser& parser) {
    while (!error_) {
      boost::system::error_code parsed = beast::http::error::need_more;
      if (!unparsed_.empty()) unparsed_.erase(0, parser.put(asio::buffer(unparsed_), parsed));
      if (parsed != beast::http::error::need_more) {
        co_return !parsed || parsed == beast::http::error::need_buffer;
      }
      if (std::ssize(unparsed_) > kMaxHeader.count()) co_return false;
      co_await Receive();
    }
    co_return true;
  }

  // Tells a caller that waits for leave to send its body to go on.
  asio::awaitable<void> InviteBody(const Parser& parser, const HttpRequest& request) {
    if (!parser.is_done() && absl::EqualsIgnoreCase(request.Header("expect"), "100-continue")) {
      co_await Send("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  // Adds the next piece of a body, which may be empty, to `bytes`. Returns the refusal to send, if
  // there is one.
  asio::awaitable<std::optional<HttpReply>> ReadPiece(Parser& parser, const HttpRoute& route,
                                                      BodyProgress& progress, std::string& bytes) {
    const absl::Time start = SteadyNow();
    const auto earned = absl::Seconds(progress.size.count() / kSlowestBodyPerSecond.count());
    const absl::Duration patience = server_.options.patience;
    Allow(std::min(patience, patience + earned - progress.waited));
    std::string& piece = progress.buffer;
    parser.get().body() = {.data = piece.data(), .size = piece.size()};
    if (!co_await Feed(parser)) co_return HttpReply{400, "the body is malformed\n"};
    const Bytes got(std::ssize(piece) - static_cast<int64_t>(parser.get().body().size));
    progress.waited += SteadyNow() - start;
    progress.size += got;
    if (progress.size > route.max_body) co_return TooLarge(route);
    bytes.append(piece, 0, got.count());
    co_return std::nullopt;
  }

  // Reads a request's body, and returns the refusal to send; nullopt if the whole body came or the
  // connection broke.
  asio::awaitable<std::optional<HttpReply>> ReadBody(Parser& parser, const HttpRoute& route,
                                                     std::string& body) {
    BodyProgress progress;
    body.reserve(parser.content_length().value_or(0));
    while (!parser.is_done() && !error_) {
      const Bytes before = progress.size;
      std::optional<HttpReply> refusal = co_await ReadPiece(parser, route, progress, body);
      if (refusal) co_return refusal;
      if (progress.size <= kSmallBody) continue;
      const Bytes got = progress.size - before;
      if (server_.large_bodies + got > std::max(kLargeBodyBudget, route.max_body)) {
        co_return HttpReply{503, "too many large requests are under way; try again\n"};
      }
      server_.large_bodies += got;
      charged_ += got;
    }
    co_return std::nullopt;
  }

  // Answers a request whose body is held in memory.
  asio::awaitable<HttpReply> AnswerWhole(Parser& parser, const HttpRoute& route,
                                         HttpRequest& request) {
    const absl::Cleanup repay = [this] { server_.large_bodies -= std::exchange(charged_, {}); };
    std::optional<HttpReply> reply;
    const std::function<void()> screen = [&] { reply = route.screen(request); };
    if (route.screen) co_await Offload(screen);
    if (!reply && !parser.is_done()) {
      co_await InviteBody(parser, request);
      reply = co_await ReadBody(parser, route, request.body);
    }
    if (error_) co_return HttpReply{408};
    const std::function<void()> handle = [&] { reply = route.handle(request); };
    if (!reply) co_await Offload(handle);
    std::string().swap(request.body);
    co_return *std::move(reply);
  }

  // Answers a request whose body goes to a BodyReceiver. Little more than kSmallBody of it is in
  // memory at a time.
  asio::awaitable<HttpReply> AnswerStreamed(Parser& parser, const HttpRoute& route,
                                            const HttpRequest& request) {
    std::variant<HttpReply, BodyReceiver> answer;
    const std::function<void()> begin = [&] { answer = route.receive(request); };
    co_await Offload(begin);
    if (auto* const refusal = std::get_if<HttpReply>(&answer)) co_return std::move(*refusal);
    BodyReceiver& receiver = std::get<BodyReceiver>(answer);
    co_await InviteBody(parser, request);

    std::optional<HttpReply> reply;
    BodyProgress progress;
    std::string bytes;
    const std::function<void()> take = [&] {
      reply = receiver.take(bytes);
      bytes.clear();
    };
    while (!reply && !parser.is_done() && !error_) {
      reply = co_await ReadPiece(parser, route, progress, bytes);
      if (!reply && std::ssize(bytes) >= kSmallBody.count()) co_await Offload(take);
    }
    if (error_) reply = HttpReply{408};
    // The receiver is dropped on the pool too, since that may block.
    const std::function<void()> end = [&] {
      if (!reply && !bytes.empty()) take();
      if (!reply) reply = receiver.finish();
      receiver = {};
    };
    co_await Offload(end);
    co_return *std::move(reply);
  }

  asio::awaitable<HttpReply> Answer(Parser& parser, const HttpRoute& route, HttpRequest& request) {
    if (parser.content_length().value_or(0) > static_cast<uint64_t>(route.max_body.count())) {
      co_return TooLarge(route);
    }
    if (route.receive) co_return co_await AnswerStreamed(parser, route, request);
    co_return co_await AnswerWhole(parser, route, request);
  }

  asio::awaitable<void> SendReply(HttpReply reply, bool with_body, bool keep_alive) {
    std::string head = RenderHead(reply, keep_alive);
    if (with_body && !reply.reader) head += reply.body;
    co_await Send(head);
    if (!with_body || !reply.reader) co_return;
    int64_t sent = 0;
    absl::StatusOr<std::string> piece;
    const std::function<void()> read = [&] {
      piece = reply.reader(sent, std::min(reply.length - sent, kReplyPiece.count()));
    };
    while (sent < reply.length && !error_) {
      co_await Offload(read);
      if (!piece.ok() || piece->empty()) {
        LogWarning("broke off an HTTP reply: ", piece.status().message());
        error_ = asio::error::connection_aborted;
        co_return;
      }
      co_await Send(*piece);
      sent += std::ssize(*piece);
    }
  }

  // The caller's address, spelled as gRPC spells it.
  std::string Peer() {
    const tcp::endpoint endpoint = plain_.socket().remote_endpoint(ignored_);
    const PeerAddress peer = PeerAddress::Of(*endpoint.data());
    return absl::StrContains(peer.ip, ':') ? absl::StrCat("ipv6:[", peer.ip, "]:", peer.port)
                                           : absl::StrCat("ipv4:", peer.ip, ":", peer.port);
  }

  HttpRequest RequestOf(const Parser& parser) {
    HttpRequest request = {.method = std::string(parser.get().method_string()), .peer = Peer()};
    request.is_stopping = [&server = server_] { return server.context.stopped(); };
    for (const auto& field : parser.get()) {
      std::string& value = request.headers[absl::AsciiStrToLower(std::string(field.name_string()))];
      absl::StrAppend(&value, value.empty() ? "" : ", ", std::string(field.value()));
    }
    return request;
  }

  // Serves one request, and returns whether the connection may carry another.
  asio::awaitable<bool> ServeOne() {
    Parser parser;
    parser.header_limit(kMaxHeader.count());
    parser.body_limit(std::numeric_limits<uint64_t>::max());
    Allow(server_.options.patience);
    const bool well_formed = co_await Feed(parser);
    if (error_) co_return false;
    ListIn(&server_.awaited);
    if (well_formed && server_.options.awaits_routes) co_await AwaitRoutes(parser);
    const HttpRoutes& routes =
        server_.options.awaits_routes ? server_.first_routes : server_.routes;
    HttpRequest request = RequestOf(parser);
    HttpReply reply = {400, "the request is malformed, or its header is too large\n"};
    const HttpRoute* const route =
        well_formed ? Dispatch(routes, std::string(parser.get().target()), request, reply)
                    : nullptr;
    if (route != nullptr) {
      const bool is_slow = (route->is_prefix && route->method == "GET") || route->receive;
      workers_ = is_slow ? &server_.slow_workers : &server_.prompt_workers;
      if (is_slow) ListIn(nullptr);
      const absl::Time start = SteadyNow();
      reply = co_await Answer(parser, *route, request);
      if (server_.options.hold && !route->is_never_held) co_await Hold(*route, reply);
      const auto& observe = server_.options.observe;
      const auto& review = server_.options.review;
      if (review) review(network_, request, reply);
      if (observe) observe(*route, reply.status, SteadyNow() - start);
      if (error_) co_return false;
    }
    // A caller that keeps asking would otherwise keep its place for good.
    const bool more = well_formed && parser.is_done() && parser.keep_alive() &&
                      !server_.shares->IsPlaceWanted(network_) && !server_.is_handed_over;
    co_await SendReply(std::move(reply), request.method != "HEAD", more);
    co_return more && !error_;
  }

  HttpServer::Parts& server_;
  const std::string network_;
  WorkerPool* workers_ = nullptr;
  beast::tcp_stream plain_;
  std::optional<asio::ssl::stream<beast::tcp_stream&>> tls_;
  // The first failure of the connection itself, a time-out included.
  boost::system::error_code error_;
  boost::system::error_code ignored_;
  std::array<char, kReadPiece.count()> piece_ = {};
  std::string unparsed_;
  Bytes charged_;
};

asio::awaitable<void> ServeConnection(HttpServer::Parts* server, tcp::socket socket,
                                      std::string network) {
  Exchange exchange(*server, std::move(socket), std::move(network));
  co_await exchange.Serve();
}

asio::awaitable<void> SendRefusal(HttpServer::Parts* server, tcp::socket socket, absl::Status why) {
  Exchange exchange(*server, std::move(socket), "");
  co_await exchange.Refuse(ErrorReply(why));
}

void RefuseConnection(HttpServer::Parts* server, tcp::socket socket, const absl::Status& why) {
  if (server->refusing >= kMostRefusals) return;
  ++server->refusing;
  asio::co_spawn(server->context, SendRefusal(server, std::move(socket), why),
                 [server](const std::exception_ptr&) { --server->refusing; });
}

// Serves a new connection, has it wait for its turn, or refuses it.
void Admit(HttpServer::Parts* server, tcp::socket accepted, const std::string& network) {
  const auto& admit = server->options.admit;
  if (const absl::Status refusal = admit ? admit(network) : absl::OkStatus(); !refusal.ok()) {
    return RefuseConnection(server, std::move(accepted), refusal);
  }
  const auto socket = std::make_shared<tcp::socket>(std::move(accepted));
  const auto serve = [server, socket, network] {
    asio::co_spawn(
        server->context, ServeConnection(server, std::move(*socket), network),
        [server, network](const std::exception_ptr&) { server->shares->Leave(network); });
  };
  const auto refuse = [server, socket, network] {
    if (server->options.on_crowded) server->options.on_crowded(network);
    RefuseConnection(
        server, std::move(*socket),
        TryAgainError("too many connections are waiting to be served", kWaitWhenCrowded));
  };
  server->shares->Enter(network, serve, refuse);
}

asio::awaitable<void> Accept(HttpServer::Parts* server) {
  boost::system::error_code error;
  auto token = asio::redirect_error(asio::use_awaitable, error);
  while (!server->is_handed_over) {
    tcp::socket socket(server->context);
    tcp::endpoint peer;
    co_await server->acceptor.async_accept(socket, peer, token);
    if (!error) {
      // NOLINTNEXTLINE(bugprone-unused-return-value): it repeats `error`, which costs only speed.
      socket.set_option(tcp::no_delay(true), error);
      Admit(server, std::move(socket), PeerAddress::Of(*peer.data()).network);
      continue;
    }
    // Pauses when out of descriptors, which trying again at once would not cure.
    asio::steady_timer pause(server->context, std::chrono::milliseconds(20));
    co_await pause.async_wait(token);
  }
}

asio::ssl::context TlsContext(const std::string& chain, const std::string& key) {
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.use_certificate_chain(asio::buffer(chain));
  context.use_private_key(asio::buffer(key), asio::ssl::context::pem);
  return context;
}

asio::awaitable<void> StopAccepting(HttpServer::Parts* server, absl::Time give_up,
                                    std::promise<int> released) {
  server->is_handed_over = true;
  boost::system::error_code ignored;
  const int listener = server->acceptor.release(ignored);
  // A proxy would otherwise send its next request down a connection to a server that has stopped.
  for (tcp::socket* const socket : server->idle) shutdown(socket->native_handle(), SHUT_RD);
  // The first pause lets a connection that has just been accepted show itself.
  for (bool waits = true; waits; waits = !server->awaited.empty() && SteadyNow() < give_up) {
    asio::steady_timer pause(server->context, kLookAgain);
    co_await pause.async_wait(asio::use_awaitable);
  }
  released.set_value(listener);
}

}  // namespace

HttpServer::HttpServer() : parts_(std::make_unique<Parts>()) {}

HttpServer::~HttpServer() {
  parts_->context.stop();
  if (parts_->thread.joinable()) parts_->thread.join();
  // Waits for the handlers before the stopped connections are destroyed, since they use their
  // state.
  parts_->slow_workers.Stop();
  parts_->prompt_workers.Stop();
  parts_->holding_workers.Stop();
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HttpOptions options,
                                                              HttpRoutes routes) {
  std::unique_ptr<HttpServer> self(new HttpServer());
  Parts& parts = *self->parts_;
  try {
    if (!options.certificate.empty()) parts.tls = TlsContext(options.certificate, options.key);
    const tcp::endpoint endpoint(asio::ip::make_address(options.host), options.port);
    parts.acceptor = options.socket < 0
                         ? tcp::acceptor(parts.context, endpoint)
                         : tcp::acceptor(parts.context, endpoint.protocol(), options.socket);
    self->port_ = parts.acceptor.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", options.host, ":", options.port,
                                               ": ", error.code().message()));
  }
  parts.shares.emplace(options.connections);
  parts.options = std::move(options);
  (parts.options.awaits_routes ? parts.first_routes : parts.routes) = std::move(routes);
  asio::co_spawn(parts.context, Accept(&parts), asio::detached);
  parts.thread = std::thread([&parts] { parts.context.run(); });
  return self;
}

void HttpServer::SetRoutes(HttpOptions options, HttpRoutes routes) {
  options.awaits_routes = false;
  asio::post(parts_->context, [&parts = *parts_, options = std::move(options),
                               routes = std::move(routes)]() mutable {
    parts.options = std::move(options);
    parts.routes = std::move(routes);
  });
}

absl::Status HttpServer::SetCertificate(const std::string& chain, const std::string& key) {
  try {
    // OpenSSL keeps the old context for as long as a connection uses it.
    asio::post(parts_->context, [&parts = *parts_, tls = TlsContext(chain, key)]() mutable {
      parts.tls = std::move(tls);
    });
  } catch (const boost::system::system_error& error) {
    return absl::InvalidArgumentError(error.what());
  }
  return absl::OkStatus();
}

int HttpServer::HandOver(absl::Duration patience) {
  std::promise<int> released;
  std::future<int> listener = released.get_future();
  asio::co_spawn(parts_->context,
                 StopAccepting(parts_.get(), SteadyNow() + patience, std::move(released)),
                 asio::detached);
  return listener.get();
}

}  // namespace buildml::server
