// Keeping the host clean.

#ifndef AGENT_MAIN_HOST_CLEANER_H_
#define AGENT_MAIN_HOST_CLEANER_H_

#include <cstdint>
#include <mutex>
#include <optional>

#include "agent/attempt/attempt_table.h"
#include "agent/connection/periodic_task.h"
#include "agent/main/settings.h"

namespace buildml::agent {

// Removes what attempts left behind, and holds the stores to their budget. It touches only what
// this agent made. What it is given must outlive it. Thread-safe.
class Janitor {
 public:
  // The attempts must have been adopted, or it would take their containers for strays.
  Janitor(const Settings& settings, const Services& services, AttemptTable& attempts);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor() { ending_.Raise(); }

  void Configure(const Settings& settings);

 private:
  struct Limits {
    absl::Duration retention;
    std::optional<Bytes> budget;
    Bytes min_free_disk;
  };

  Limits CurrentLimits();
  void WatchRoom();
  void WatchIdleness();
  void Tidy();
  void DropUnused(absl::Duration retention);
  absl::Status RemoveStrayContainers();
  absl::Status EmptyTrash();
  absl::Status Trim(const Limits& limits);
  bool IsShortOfRoom(const Limits& limits) const;

  const Services services_;
  AttemptTable& attempts_;
  // The wall clock less the steady one, when the agent started.
  const absl::Duration clock_offset_;
  Interrupt ending_;
  Budget budget_;
  absl::Status last_trouble_;

  std::mutex mutex_;
  Limits limits_;
  // Only the watch uses these three.
  bool was_short_ = false;
  int64_t attempts_taken_ = 0;
  int looks_until_shedding_ = 0;
  Chore chore_;
  // Looks every second for what should not wait for the next round.
  Chore watch_;
};

}  // namespace buildml::agent

#endif  // AGENT_MAIN_HOST_CLEANER_H_
