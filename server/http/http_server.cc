#include "server/http/http_server.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <thread>

#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

constexpr std::chrono::seconds kExchangeTimeout(30);

Response Answer(const HttpRoutes& routes, const Request& request) {
  const std::string target(request.target());
  const auto route = routes.find(target.substr(0, target.find('?')));
  Response response(http::status::ok, request.version());
  HttpReply reply;
  if (route == routes.end()) {
    reply = {404, "not found\n"};
  } else if (request.method() != http::verb::get && request.method() != http::verb::head) {
    reply = {405, "use GET or HEAD\n"};
    response.set(http::field::allow, "GET, HEAD");
  } else {
    reply = route->second();
  }
  response.result(reply.status);
  response.set(http::field::content_type, reply.content_type);
  response.keep_alive(request.keep_alive());
  response.content_length(reply.body.size());
  if (request.method() != http::verb::head) response.body() = std::move(reply.body);
  return response;
}

asio::awaitable<void> Serve(boost::beast::tcp_stream stream, const HttpRoutes* routes) {
  boost::system::error_code error;
  auto token = asio::redirect_error(asio::use_awaitable, error);
  boost::beast::flat_buffer buffer;
  for (bool more = true; more && !error;) {
    stream.expires_after(kExchangeTimeout);
    // No route takes a body, so a request that has one is answered from its header and closed.
    http::request_parser<http::empty_body> parser;
    co_await http::async_read_header(stream, buffer, parser, token);
    if (error) break;
    Response response = Answer(*routes, parser.get());
    more = response.keep_alive() && parser.is_done();
    response.keep_alive(more);
    co_await http::async_write(stream, response, token);
  }
}

asio::awaitable<void> Accept(tcp::acceptor* acceptor, const HttpRoutes* routes) {
  boost::system::error_code error;
  auto token = asio::redirect_error(asio::use_awaitable, error);
  while (true) {
    tcp::socket socket = co_await acceptor->async_accept(token);
    if (!error) {
      asio::co_spawn(acceptor->get_executor(),
                     Serve(boost::beast::tcp_stream(std::move(socket)), routes), asio::detached);
      continue;
    }
    // Most likely out of descriptors, which trying again at once would not cure.
    asio::steady_timer pause(acceptor->get_executor(), std::chrono::milliseconds(100));
    co_await pause.async_wait(token);
  }
}

}  // namespace

struct HttpServer::Parts {
  HttpRoutes routes;
  asio::io_context context;
  tcp::acceptor acceptor{context};
  std::thread thread;
};

HttpServer::HttpServer() : parts_(std::make_unique<Parts>()) {}

HttpServer::~HttpServer() {
  parts_->context.stop();
  if (parts_->thread.joinable()) parts_->thread.join();
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              HttpRoutes routes) {
  std::unique_ptr<HttpServer> self(new HttpServer());
  Parts& parts = *self->parts_;
  parts.routes = std::move(routes);
  try {
    const tcp::endpoint endpoint(asio::ip::make_address(host), port);
    parts.acceptor = tcp::acceptor(parts.context, endpoint);
    self->port_ = parts.acceptor.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", host, ":", port, ": ", error.code().message()));
  }
  asio::co_spawn(parts.context, Accept(&parts.acceptor, &parts.routes), asio::detached);
  parts.thread = std::thread([&parts] { parts.context.run(); });
  return self;
}

}  // namespace buildml::server
