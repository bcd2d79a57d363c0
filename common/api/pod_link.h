// What buildml-pod and the agent of its Pod say to each other. buildml-pod is a static program, so
// this file uses no library.
//
//   buildml-pod start                     PID 1 of the job's container, until it becomes the
//   wrapper buildml-pod shell FOLDER TERM ARGV…   in the agent's container: has ARGV run in the
//   job's buildml-pod enter NAME                in the job's container: runs it
//
// `start` connects to kSocket. Once the job's files are written, the agent sends the fields USER
// and, for each ulimit, NAME RESOURCE SOFT HARD. The answer is kReady UID GID, or kInvalid or
// kRefused with a reason. `start` then connects to kSupervisorSocket, is sent the log's pipe, and
// answers with the file in which its cgroup counts kills for memory, if there is one. The wrapper
// keeps that connection open, so each side sees when the other has gone.

#ifndef COMMON_API_POD_LINK_H_
#define COMMON_API_POD_LINK_H_

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace buildml::pod_link {

// The folder that both containers have, and what is in it.
inline constexpr char kFolder[] = "/buildml/pod";
inline constexpr char kProgram[] = "buildml-pod";
inline constexpr char kSocket[] = "agent.sock";
// In the job's control folder.
inline constexpr char kSupervisorSocket[] = "supervisor.sock";

inline constexpr char kReady[] = "ready";
// The job could start in no Pod.
inline constexpr char kInvalid[] = "invalid";
// The job cannot start in this Pod.
inline constexpr char kRefused[] = "refused";

// The wrapper's descriptor for the connection to the supervisor.
inline constexpr int kWrapperDescriptor = 9;

inline constexpr size_t kMostDescriptors = 3;
// More than Linux lets a program's arguments have.
inline constexpr uint32_t kLongestMessage = 8 << 20;

// A message that has arrived. It owns its descriptors.
struct Message {
  Message() = default;
  Message(Message&& other) noexcept
      : fields(std::move(other.fields)), descriptors(std::exchange(other.descriptors, {})) {}
  ~Message() {
    for (const int descriptor : descriptors) close(descriptor);
  }

  std::vector<std::string> fields;
  std::vector<int> descriptors;
};

// The header of a sendmsg or a recvmsg of `size` bytes, with room for descriptors.
class Packet {
 public:
  Packet(void* bytes, size_t size) : data_{bytes, size} {}
  Packet(const Packet&) = delete;
  Packet& operator=(const Packet&) = delete;

  msghdr* header() { return &header_; }

 private:
  iovec data_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control_ = {};
  msghdr header_ = {.msg_iov = &data_,
                    .msg_iovlen = 1,
                    .msg_control = control_.data(),
                    .msg_controllen = control_.size()};
};

// Sends a length of four bytes, with the descriptors, and then each field with a NUL after it.
inline bool Send(int socket, const std::vector<std::string>& fields,
                 const std::vector<int>& descriptors = {}) {
  std::string body;
  for (const std::string& field : fields) body.append(field, 0, field.find('\0')).push_back('\0');
  if (body.size() > kLongestMessage || descriptors.size() > kMostDescriptors) return false;
  auto length = static_cast<uint32_t>(body.size());
  Packet packet(&length, sizeof length);
  const size_t size = descriptors.size() * sizeof(int);
  packet.header()->msg_controllen = size == 0 ? 0 : CMSG_SPACE(size);
  if (cmsghdr* const rights = CMSG_FIRSTHDR(packet.header())) {
    rights->cmsg_len = CMSG_LEN(size);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  }
  if (TEMP_FAILURE_RETRY(sendmsg(socket, packet.header(), MSG_NOSIGNAL)) != sizeof length) {
    return false;
  }
  for (size_t done = 0; done < body.size();) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(send(socket, &body[done], body.size() - done, MSG_NOSIGNAL));
    if (sent <= 0) return false;
    done += sent;
  }
  return true;
}

// Waits for a message. Nothing at the end of the stream or of the socket's timeout, or if what came
// is no message.
inline std::optional<Message> Receive(int socket) {
  Message message;
  uint32_t length = 0;
  Packet packet(&length, sizeof length);
  const ssize_t got =
      TEMP_FAILURE_RETRY(recvmsg(socket, packet.header(), MSG_WAITALL | MSG_CMSG_CLOEXEC));
  if (got <= 0) return std::nullopt;
  const cmsghdr* const rights = CMSG_FIRSTHDR(packet.header());
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len > CMSG_LEN(0)) {
    message.descriptors.resize((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(message.descriptors.data(), CMSG_DATA(rights),
                message.descriptors.size() * sizeof(int));
  }
  if (got != sizeof length || length > kLongestMessage) return std::nullopt;
  if (length == 0) return message;
  std::string body(length, '\0');
  const ssize_t read = TEMP_FAILURE_RETRY(recv(socket, body.data(), length, MSG_WAITALL));
  if (std::cmp_not_equal(read, length) || body.back() != '\0') return std::nullopt;
  for (size_t at = 0; at < body.size(); at += message.fields.back().size() + 1) {
    message.fields.emplace_back(&body[at]);
  }
  return message;
}

}  // namespace buildml::pod_link

#endif  // COMMON_API_POD_LINK_H_
