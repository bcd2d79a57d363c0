// The clock, the dice and the verdict of one simulation.

#ifndef TESTS_FAULTS_WORLD_H_
#define TESTS_FAULTS_WORLD_H_

#include <cstdint>
#include <functional>
#include <map>
#include <ostream>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace buildml::faults {

class World {
 public:
  // `trace`, if not null, is told what happens.
  World(uint64_t seed, std::ostream* trace) : engine_(seed), trace_(trace) {}

  absl::Time now() const { return absl::UnixEpoch() + absl::Milliseconds(now_); }
  // Actions at one time run in the order in which they were given.
  void At(absl::Time time, std::function<void()> action);
  void After(absl::Duration delay, std::function<void()> action) {
    At(now() + delay, std::move(action));
  }
  // Runs actions until there is none, or an invariant is broken. False if time ran out first.
  bool RunUntil(absl::Time end);

  // The standard library's distributions differ between its versions; these do not.
  int Below(size_t bound) { return static_cast<int>(engine_() % bound); }
  bool OneIn(size_t chances) { return Below(chances) == 0; }
  absl::Duration UpTo(absl::Duration most) {
    return absl::Milliseconds(Below(absl::ToInt64Milliseconds(most) + 1));
  }

  template <typename... Parts>
  void Note(const Parts&... parts) {
    if (trace_ != nullptr) *trace_ << now_ << " ms: " << absl::StrCat(parts...) << "\n";
  }

  template <typename... Parts>
  void Expect(bool holds, const Parts&... otherwise) {
    if (!holds && violation_.empty()) violation_ = absl::StrCat(otherwise...);
  }
  // The first invariant that was broken; empty if none was.
  const std::string& violation() const { return violation_; }

 private:
  std::mt19937_64 engine_;
  std::ostream* trace_;
  // In milliseconds.
  int64_t now_ = 0;
  std::multimap<int64_t, std::function<void()>> actions_;
  std::string violation_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_WORLD_H_
