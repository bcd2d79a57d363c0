// The server's compiler cache, in memory.

#ifndef TESTS_AGENT_COMPILE_FAKE_CACHE_H_
#define TESTS_AGENT_COMPILE_FAKE_CACHE_H_

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "agent/compile/cache_server.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "tests/support/testing.h"

namespace buildml::agent {

class FakeCache : public CacheServer {
 public:
  struct State {
    std::map<std::string, std::string> entries;
    std::set<std::string> leases;
    std::map<std::string, v1::CompileProfile> profiles;
    bool down = false;
    // Calls are taken, and never answered.
    bool silent = false;
    // Entries are sent with the digest of other bytes.
    bool damaging = false;
    // A shell was opened in the attempt.
    bool entered = false;
    int calls = 0;
    int waiting = 0;
    size_t sent_bytes = 0;
  };

  State Look() {
    const std::lock_guard lock(mutex_);
    return state_;
  }
  void Change(const std::function<void(State&)>& change) {
    const std::lock_guard lock(mutex_);
    change(state_);
    changed_.notify_all();
  }
  void WaitUntil(const std::function<bool(const State&)>& done) {
    std::unique_lock lock(mutex_);
    REQUIRE(changed_.wait_for(lock, std::chrono::seconds(30), [&] { return done(state_); }));
  }

  absl::Status ReadEntry(const v1::ReadEntryRequest& request, const EntrySink& sink,
                         const std::stop_token& stop) override {
    RETURN_IF_ERROR(Reach(stop));
    const State state = Look();
    if (!state.entries.contains(request.name())) return absl::NotFoundError("no such entry");
    const std::string& bytes = state.entries.at(request.name());
    v1::ReadEntryResponse piece;
    piece.set_sha256(Sha256Hex(state.damaging ? "other" : bytes));
    piece.set_size_bytes(std::ssize(bytes));
    RETURN_IF_ERROR(sink(piece));
    if (request.head_only() || request.held_sha256() == piece.sha256()) return absl::OkStatus();
    Change([&bytes](State& now) { now.sent_bytes += bytes.size(); });
    constexpr size_t kPiece = 100'000;
    for (size_t start = 0; start < bytes.size(); start += kPiece) {
      piece.Clear();
      piece.set_data(bytes.substr(start, kPiece));
      RETURN_IF_ERROR(sink(piece));
    }
    return absl::OkStatus();
  }

  absl::Status WriteEntry(v1::WriteEntryRequest first, const EntrySource& source,
                          const std::stop_token& stop) override {
    RETURN_IF_ERROR(Reach(stop));
    if (Look().entered) return absl::FailedPreconditionError("entered");
    std::string bytes;
    while (true) {
      ASSIGN_OR_RETURN(const std::string piece, source());
      if (piece.empty()) break;
      bytes += piece;
    }
    if (std::ssize(bytes) != first.size_bytes()) return absl::InvalidArgumentError("wrong size");
    Change([&](State& state) { state.entries[first.name()] = bytes; });
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Lease>> HoldLease(const v1::HoldLeaseRequest& request,
                                                   const std::stop_token& stop) override {
    RETURN_IF_ERROR(Reach(stop));
    std::unique_lock lock(mutex_);
    if (state_.entered) return absl::FailedPreconditionError("entered");
    const auto is_free = [&] { return !state_.leases.contains(request.key()); };
    if (!is_free() && !request.wait()) return absl::AlreadyExistsError("held");
    ++state_.waiting;
    changed_.notify_all();
    const bool granted = changed_.wait(lock, stop, is_free);
    --state_.waiting;
    changed_.notify_all();
    if (!granted) return absl::CancelledError("cancelled");
    state_.leases.insert(request.key());
    return std::make_unique<Held>(*this, request.key());
  }

  absl::Status WriteProfile(const std::string& attempt_id,
                            const v1::CompileProfile& profile) override {
    Change([&](State& state) { state.profiles[attempt_id] = profile; });
    return absl::OkStatus();
  }

 private:
  class Held : public Lease {
   public:
    Held(FakeCache& cache, std::string key) : cache_(cache), key_(std::move(key)) {}
    ~Held() override {
      cache_.Change([this](State& state) { state.leases.erase(key_); });
    }

   private:
    FakeCache& cache_;
    const std::string key_;
  };

  absl::Status Reach(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    ++state_.calls;
    changed_.notify_all();
    if (state_.down) return absl::UnavailableError("down");
    const bool answers = changed_.wait(lock, stop, [this] { return !state_.silent; });
    return answers ? absl::OkStatus() : absl::CancelledError("cancelled");
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  State state_;
};

}  // namespace buildml::agent

#endif  // TESTS_AGENT_COMPILE_FAKE_CACHE_H_
