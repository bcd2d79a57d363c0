// Stream sockets that are named by a path on this machine.

#ifndef AGENT_OS_LOCAL_SOCKETS_H_
#define AGENT_OS_LOCAL_SOCKETS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::agent {

// Listens on the new socket `path`, which must be short. Anyone who can reach its folder may
// connect, even from a container that SELinux confines.
absl::StatusOr<Fd> ListenOnLocalSocket(const Path& path);
// The same for a `path` of any length. A file that is there is replaced.
absl::StatusOr<Fd> ListenInFolder(const Path& path);
// Waits for the next connection. Invalid on an error, as when the process is out of descriptors.
Fd AcceptConnection(int listener);
absl::StatusOr<Fd> ConnectToLocalSocket(const Path& path);
// The id of the process at the other end. Nothing if it is outside this process's PID namespace.
std::optional<int> PeerProcessId(int socket);

// Waits for the next bytes, up to 64 KiB. Empty at the end of the stream or on an error.
std::string ReceiveBytes(int socket);
// Makes each call that waits to send or to receive fail after `timeout`.
void LimitWaits(int socket, absl::Duration timeout);
// Sends a reply that fits the socket's buffer, without waiting. A peer that has gone misses it.
void SendReply(int socket, absl::string_view reply);
// Tells the peer that nothing more will be sent. Its bytes can still be received.
void EndSending(int socket);
// Ends both directions, which wakes any thread that waits on the socket.
void EndConnection(int socket);

}  // namespace buildml::agent

#endif  // AGENT_OS_LOCAL_SOCKETS_H_
