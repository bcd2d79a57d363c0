// Which attempts an agent holds, and what the server's orders do to them.

#ifndef AGENT_LOGIC_ATTEMPT_SET_H_
#define AGENT_LOGIC_ATTEMPT_SET_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// Holds an agent's attempts by id, and applies the server's orders to them. `Attempt` must have
// Reconnected, Stop, Resume, Forget and finished, none of which may wait. Not thread-safe.
template <typename Attempt>
class AttemptSet {
 public:
  using Attempts = std::map<std::string, std::unique_ptr<Attempt>>;

  // An ephemeral agent starts an attempt only if it has never held one.
  explicit AttemptSet(bool ephemeral) : ephemeral_(ephemeral) {}

  void Add(const std::string& id, std::unique_ptr<Attempt> attempt) {
    ++taken_;
    attempts_[id] = std::move(attempt);
  }

  // Starts, stops, resumes and forgets attempts as `orders` says. Any order may be repeated, and
  // may name an attempt that is not here. `start` may refuse by returning null. `drop_report` is
  // called for each id to forget, so that later streams do not report it.
  void HandleOrders(const v1::AttachResponse& orders,
                    absl::FunctionRef<std::unique_ptr<Attempt>(const v1::Assignment&)> start,
                    absl::FunctionRef<void(const std::string&)> drop_report) {
    DropFinished();
    if (orders.has_welcome()) {
      for (const auto& [id, attempt] : attempts_) attempt->Reconnected();
    }
    for (const v1::Assignment& assignment : orders.start()) {
      const std::string& id = assignment.attempt_id();
      if (attempts_.contains(id) || (ephemeral_ && taken_ > 0)) continue;
      if (std::unique_ptr<Attempt> attempt = start(assignment)) Add(id, std::move(attempt));
    }
    for (const std::string& id : orders.stop()) {
      if (Attempt* const attempt = Find(id)) attempt->Stop();
    }
    for (const std::string& id : orders.end_hold()) {
      if (Attempt* const attempt = Find(id)) attempt->Resume();
    }
    for (const std::string& id : orders.forget()) {
      if (Attempt* const attempt = Find(id)) attempt->Forget();
      drop_report(id);
    }
  }

  void DropFinished() {
    std::erase_if(attempts_, [](const auto& entry) { return entry.second->finished(); });
  }

  // The attempt with this id, or null.
  Attempt* Find(const std::string& id) const {
    const auto found = attempts_.find(id);
    return found == attempts_.end() ? nullptr : found->second.get();
  }
  const Attempts& attempts() const { return attempts_; }
  // How many attempts the set has ever held.
  int64_t taken() const { return taken_; }

 private:
  const bool ephemeral_;
  int64_t taken_ = 0;
  Attempts attempts_;
};

}  // namespace buildml::agent

#endif  // AGENT_LOGIC_ATTEMPT_SET_H_
