// The memory that live runs may take, and each owner's share of it.

#ifndef SERVER_FOOTPRINT_RUN_MEMORY_H_
#define SERVER_FOOTPRINT_RUN_MEMORY_H_

#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/footprint/run_size.h"

namespace buildml::server {

class RunMemory;

// What preparing one job adds to its run.
struct JobCost {
  // The memory that is the job's own. It replaces what the job was charged before.
  Bytes memory;
  // The digest of its outline, if it has one. A run is charged once for each.
  std::string outline;
  Bytes outline_memory;
  Bytes outline_stored;
  // The bytes of its plan in the database.
  Bytes stored;
};

// One run's part of the memory, which is given back on destruction. Thread-safe.
class RunAccount {
 public:
  RunAccount(RunMemory& memory, std::string owner) : memory_(memory), owner_(std::move(owner)) {}
  RunAccount(const RunAccount&) = delete;
  RunAccount& operator=(const RunAccount&) = delete;
  ~RunAccount();

  // These two have the errors of RunMemory::Admit, and change nothing if they fail. The message of
  // Charge's does not name the job's largest part.
  absl::Status Resize(const RunSize& size);
  absl::Status Charge(int job, const JobCost& cost);
  // Adds memory that the run has already taken, and so cannot be refused.
  void Add(Bytes taken);

 private:
  friend class RunMemory;

  // Sets the two amounts, and the run's charge to match.
  void Set(const RunSize& size, Bytes prepared);

  RunMemory& memory_;
  const std::string owner_;
  // RunMemory's mutex guards the members below.
  RunSize size_;
  // The memory that has been added as the jobs were prepared.
  Bytes prepared_;
  Bytes charged_;
  Bytes stored_;
  std::vector<Bytes> by_job_;
  absl::flat_hash_set<size_t> outlines_;
};

// An owner may hold as much as is left free for the others. So the first can take half of the
// budget, the next half of the rest, and none can leave the others without room. Thread-safe; it
// must outlive its accounts.
class RunMemory {
 public:
  struct Limits {
    Bytes budget = GiB(1);
    // The most that the plans of one run's jobs may add to the database.
    Bytes stored_for_run = MiB(256);
  };

  explicit RunMemory(const Limits& limits) : limits_(limits) {}

  // Sets memory aside for a run. kInvalidArgument if it could never fit, and kResourceExhausted if
  // it does not fit now.
  absl::StatusOr<std::shared_ptr<RunAccount>> Admit(const std::string& owner, const RunSize& size);
  // Keeps the account until Close or CloseAll.
  void Keep(RunId id, std::shared_ptr<RunAccount> account);
  // Keeps an account for a stored run, whether it fits or not.
  void Restore(RunId id, const std::string& owner, const RunSize& size, Bytes outlines);
  // Null if the run is not live.
  std::shared_ptr<RunAccount> Find(RunId id) const;
  void Close(RunId id);
  void CloseAll();

  Bytes budget() const { return limits_.budget; }
  // The most memory in use that a start loads. It is above the budget, so that no run is dropped
  // that this server admitted.
  Bytes most_to_load() const { return limits_.budget + Bytes(limits_.budget.count() / 4); }
  Bytes reserved() const;
  int64_t refusals() const;

 private:
  friend class RunAccount;

  // Whether the account may come to `charge`. The owner may then hold `share` times what is free.
  absl::Status Check(const RunAccount& account, Bytes charge, int share)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetCharge(RunAccount& account, Bytes charge) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Bytes> by_owner_ ABSL_GUARDED_BY(mutex_);
  Bytes reserved_ ABSL_GUARDED_BY(mutex_);
  // The most that has been reserved after a Restore, which may be over the budget.
  Bytes restored_ ABSL_GUARDED_BY(mutex_);
  int64_t refusals_ ABSL_GUARDED_BY(mutex_) = 0;
  // The last member, since its accounts use the others as they are destroyed.
  std::map<RunId, std::shared_ptr<RunAccount>> kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_RUN_MEMORY_H_
