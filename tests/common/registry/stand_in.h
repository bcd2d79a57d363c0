// A small HTTP server on loopback.

#ifndef TESTS_COMMON_REGISTRY_STAND_IN_H_
#define TESTS_COMMON_REGISTRY_STAND_IN_H_

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/file.h"
#include "common/base/status.h"

namespace buildml::registry {

// A socket on a free port of 127.0.0.1, which refuses connections until it listens. Until then it
// keeps the port for a program that also sets SO_REUSEADDR.
struct LoopbackSocket {
  LoopbackSocket() {
    const int on = 1;
    BUILDML_CHECK(setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0);
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    BUILDML_CHECK(bind(fd.get(), generic, size) == 0 && getsockname(fd.get(), generic, &size) == 0);
    host = absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
  }
  void Listen() const { BUILDML_CHECK(listen(fd.get(), 8) == 0); }

  Fd fd = Fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  std::string host;
};

// Answers each request, on a thread of its own, with the bytes that `answer` makes of it.
class StandIn {
 public:
  using Answer = std::function<std::string(const std::string& request)>;

  explicit StandIn(Answer answer) : answer_(std::move(answer)) {
    socket_.Listen();
    thread_ = std::thread([this] { Serve(); });
  }
  // Answers every request alike.
  explicit StandIn(const std::string& reply)
      : StandIn([reply](const std::string&) { return reply; }) {}
  ~StandIn() {
    shutdown(socket_.fd.get(), SHUT_RDWR);
    thread_.join();
  }

  const std::string& host() const { return socket_.host; }
  std::vector<std::string> requests() const {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  static bool IsWhole(const std::string& request) {
    const size_t end = request.find("\r\n\r\n");
    if (end == std::string::npos) return false;
    const std::string name = "Content-Length: ";
    const size_t at = request.find(name);
    if (at > end) return true;
    const size_t digits = at + name.size();
    size_t length = 0;
    return absl::SimpleAtoi(request.substr(digits, request.find('\r', at) - digits), &length) &&
           request.size() >= end + 4 + length;
  }

  // Empty for anything but a whole request in plain HTTP.
  static std::string ReadRequest(int fd) {
    std::string request;
    std::array<char, 4096> buffer = {};
    while (!IsWhole(request)) {
      const ssize_t got = read(fd, buffer.data(), buffer.size());
      if (got <= 0) return "";
      request.append(buffer.data(), got);
      if (request[0] < 'A') return "";
    }
    return request;
  }

  void Serve() {
    while (true) {
      const Fd peer(accept4(socket_.fd.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!peer.valid()) return;
      const std::string request = ReadRequest(peer.get());
      if (request.empty()) continue;
      const std::lock_guard lock(mutex_);
      requests_.push_back(request);
      const std::string reply = answer_(request);
      send(peer.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  Answer answer_;
  LoopbackSocket socket_;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

inline std::string Reply(int status, const std::string& header = "", const std::string& body = "") {
  return absl::StrCat("HTTP/1.1 ", status, " X\r\n", header, header.empty() ? "" : "\r\n",
                      "Content-Length: ", body.size(), "\r\n\r\n", body);
}

}  // namespace buildml::registry

#endif  // TESTS_COMMON_REGISTRY_STAND_IN_H_
