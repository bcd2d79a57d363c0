// What the commands of buildml-pod share.

#ifndef LAUNCHER_POD_SYSTEM_H_
#define LAUNCHER_POD_SYSTEM_H_

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace buildml::pod {

// Where the job's container has its control folder.
inline constexpr char kControlFolder[] = "/buildml/control/";

// Says on standard error that `what` failed, with the text of errno, and returns an exit status.
inline int Fail(const std::string& what) {
  std::fprintf(stderr, "buildml-pod: %s: %s\n", what.c_str(), std::strerror(errno));
  return 1;
}

template <typename Number>
std::optional<Number> ParseNumber(const std::string& text) {
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// Makes a socket and calls `attach`, which is bind or connect, on it with `path`. -1 on failure.
inline int OpenSocket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (attach(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

}  // namespace buildml::pod

#endif  // LAUNCHER_POD_SYSTEM_H_
