// Finding what plans have in common, so that the database stores it once.

#ifndef SERVER_FOOTPRINT_PACKER_H_
#define SERVER_FOOTPRINT_PACKER_H_

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "server/footprint/delta.h"
#include "server/footprint/interner.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// An execution's plan, ready to be stored.
struct PackedPlan {
  // The plan for the scheduler. Its spec is the outline, and it lacks the parts of its key.
  std::shared_ptr<const records::ExecutionPlan> outlined;
  // The same, serialized without its spec.
  std::string head;
  std::shared_ptr<const SharedPart> outline;
  Bytes outline_memory;
  // An ExecutionPlan with only the whole spec and the parts of the key.
  Packed detail;
};

// Packs each value as a delta from a base, which is an earlier value that was much like it. So the
// cells of a matrix cost only what differs between them, even where an expression runs through a
// script, and so do a job's later runs. Thread-safe.
class Packer {
 public:
  // `room` bounds the memory of the bases that it remembers.
  explicit Packer(Bytes room) : room_(room) {}

  // A base serves only one repository, and never both its forks and its own runs. Within those,
  // values of one `kind` may share a base, and those of one `name` are expected to.
  Packed Pack(const v1::Run& run, absl::string_view kind, absl::string_view name,
              std::string bytes);
  PackedPlan PackPlan(const v1::Run& run, records::ExecutionPlan plan);

 private:
  struct Base {
    std::string bytes;
    std::shared_ptr<const SharedPart> part;
  };
  using Bases = std::vector<std::shared_ptr<const Base>>;
  // The bases that the values of one name, or of one kind, have used.
  struct Series {
    Bytes memory() const;

    std::string key;
    // The most recently used comes first.
    Bases bases;
    // The bytes that a better base might have saved since the last one was made.
    int64_t waste = 0;
  };
  struct Outline {
    v1::JobSpec spec;
    std::shared_ptr<const SharedPart> part;
    Bytes memory;
  };

  // The series with this key, which becomes the last to be forgotten.
  Series& Use(const std::string& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remember(const std::string& key, const std::shared_ptr<const Base>& base, size_t most)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Bytes room_;
  Interner<Outline> outlines_;
  absl::Mutex mutex_;
  // The most recently used comes first.
  std::list<Series> series_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::list<Series>::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
  Bytes memory_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_PACKER_H_
