// Shares out the connections that are served at once among the callers' networks.

#ifndef COMMON_HTTP_SERVER_CONNECTION_SHARES_H_
#define COMMON_HTTP_SERVER_CONNECTION_SHARES_H_

#include <deque>
#include <functional>
#include <map>
#include <string>

namespace buildml::server {

struct ConnectionLimits {
  int served = 1024;
  int served_per_network = 768;
  int waiting = 4096;
  int waiting_per_network = 3072;
};

// Not thread-safe.
class ConnectionShares {
 public:
  // Begins to serve a connection. Leave must follow once that is over, and not from within.
  using Serve = std::function<void()>;
  using Refuse = std::function<void()>;

  explicit ConnectionShares(const ConnectionLimits& limits) : limits_(limits) {}

  // Calls one of the two, now or later. When no more can wait, the connection that is refused is
  // the newest of the network that has the most waiting.
  void Enter(const std::string& network, Serve serve, Refuse refuse);
  // Whether a connection waits that could have the place of one from `network`.
  bool IsPlaceWanted(const std::string& network) const;
  // Gives the place of a connection to one that waits, from the network that has the fewest.
  void Leave(const std::string& network);

 private:
  struct Waiter {
    Serve serve;
    Refuse refuse;
  };

  // Refuses the newest connection of the longest line, or of `newcomer` if its line is as long.
  void Shorten(const std::string& newcomer);
  void Begin(const std::string& network, const Serve& serve);
  int ServedOf(const std::string& network) const;

  const ConnectionLimits limits_;
  std::map<std::string, int> served_;
  std::map<std::string, std::deque<Waiter>> waiting_;
  int all_served_ = 0;
  int all_waiting_ = 0;
};

}  // namespace buildml::server

#endif  // COMMON_HTTP_SERVER_CONNECTION_SHARES_H_
