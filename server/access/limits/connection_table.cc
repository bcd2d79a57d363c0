#include "server/access/limits/connection_table.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace buildml::server {
namespace {

// How long a new connection is given to bring a token before another may take its place.
constexpr absl::Duration kTimeToSignIn = absl::Seconds(2);
// The same when the other's network has connections waiting already, as a fleet behind one address
// has after a restart. It is longer than a handshake may take.
constexpr absl::Duration kTimeToSignInAmongMany = absl::Seconds(10);
constexpr rlim_t kMostSpareDescriptors = 8192;

// Zero unless `fd` is an open socket.
ino_t SocketInode(int fd) {
  struct stat facts = {};
  return fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

// Ends the connection if it is still open. The check and the end are made on a copy of the
// descriptor, whose own number may be given to another socket at any moment.
void ShutDown(int fd, ino_t inode) {
  if (SocketInode(fd) != inode) return;
  const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  struct stat facts = {};
  // A copy that turns out to be of a file stays open, since closing it could drop SQLite's locks.
  if (fstat(copy, &facts) != 0 || S_ISREG(facts.st_mode)) return;
  if (S_ISSOCK(facts.st_mode) && facts.st_ino == inode) shutdown(copy, SHUT_RDWR);
  close(copy);
}

}  // namespace

size_t MostOpenConnections() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur - std::min(limit.rlim_cur / 3, kMostSpareDescriptors);
}

bool ConnectionTable::Admit(int fd, const PeerAddress& peer, absl::Time now) {
  if (!limits_.CountConnection("grpc", peer.network).ok()) return false;
  bool is_full = false;
  {
    const absl::MutexLock lock(&mutex_);
    Forget(fd);
    is_full = Reached().has_value();
  }
  if (is_full) Sweep(absl::Seconds(1), now);

  const absl::MutexLock lock(&mutex_);
  if (const std::optional<Limit> limit = Reached()) {
    const std::optional<int> closed = ChooseToClose(peer.network, now);
    limits_.Record(*limit, closed ? by_fd_.at(*closed).peer.network : peer.network);
    if (!closed) return false;
    ShutDown(*closed, by_fd_.at(*closed).inode);
    Forget(*closed);
  }
  by_fd_[fd] = {.inode = SocketInode(fd), .peer = peer, .accepted = now};
  anonymous_[{peer.ip, peer.port}] = fd;
  by_network_[peer.network].emplace(now, fd);
  ++anonymous_count_;
  return true;
}

void ConnectionTable::OnSignedIn(const std::string& ip, int port, TokenId token, Role role) {
  const size_t most = role == Role::kPod ? bounds_.per_pod : bounds_.per_token;
  const absl::MutexLock lock(&mutex_);
  const auto found = anonymous_.find(Endpoint(ip, port));
  if (found == anonymous_.end() || token_counts_[token] >= most) return;
  const int fd = found->second;
  Connection& connection = by_fd_.at(fd);
  RemoveFromAnonymous(fd, connection);
  connection.token = token;
  ++token_counts_[token];
}

void ConnectionTable::Sweep(absl::Duration interval, absl::Time now) {
  if (now - last_sweep_ < interval) return;
  last_sweep_ = now;
  std::vector<std::pair<int, ino_t>> sockets;
  {
    const absl::MutexLock lock(&mutex_);
    sockets.reserve(by_fd_.size());
    for (const auto& [fd, connection] : by_fd_) sockets.emplace_back(fd, connection.inode);
  }
  for (const auto& [fd, inode] : sockets) {
    if (SocketInode(fd) == inode) continue;
    const absl::MutexLock lock(&mutex_);
    Forget(fd);
  }
}

std::optional<Limit> ConnectionTable::Reached() const {
  if (by_fd_.size() >= bounds_.open) return Limit::kOpenConnections;
  if (anonymous_count_ >= bounds_.anonymous) return Limit::kConnectionsWithoutToken;
  return std::nullopt;
}

// Takes the oldest connection of the network that has the most. One that is still new is spared
// unless its network has more than the newcomer's would, so that when a whole fleet connects at
// once, no handshake is thrown away half done.
std::optional<int> ConnectionTable::ChooseToClose(const std::string& network,
                                                  absl::Time now) const {
  const auto largest = std::ranges::max_element(by_network_, {}, [now](const auto& entry) {
    return std::pair(entry.second.size(), now - entry.second.begin()->first);
  });
  if (largest == by_network_.end()) return std::nullopt;
  const auto own = by_network_.find(network);
  const size_t own_count = own == by_network_.end() ? 0 : own->second.size();
  const auto [accepted, fd] = *largest->second.begin();
  const absl::Duration allowed = own_count == 0 ? kTimeToSignIn : kTimeToSignInAmongMany;
  if (now - accepted < allowed && largest->second.size() <= own_count + 1) {
    return std::nullopt;
  }
  return fd;
}

void ConnectionTable::RemoveFromAnonymous(int fd, const Connection& connection) {
  const auto found = anonymous_.find(Endpoint(connection.peer.ip, connection.peer.port));
  // A closed connection's port may have passed to a newer one.
  if (found != anonymous_.end() && found->second == fd) anonymous_.erase(found);
  const auto network = by_network_.find(connection.peer.network);
  network->second.erase({connection.accepted, fd});
  if (network->second.empty()) by_network_.erase(network);
  --anonymous_count_;
}

void ConnectionTable::Forget(int fd) {
  const auto found = by_fd_.find(fd);
  if (found == by_fd_.end()) return;
  const Connection& connection = found->second;
  if (!connection.token) {
    RemoveFromAnonymous(fd, connection);
  } else if (--token_counts_[*connection.token] == 0) {
    token_counts_.erase(*connection.token);
  }
  by_fd_.erase(found);
}

}  // namespace buildml::server
