// A few sizes that stand for many waiting jobs, so that a search can rule them all out at once.

#ifndef SERVER_SCHEDULER_LEAST_SIZES_H_
#define SERVER_SCHEDULER_LEAST_SIZES_H_

#include <array>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "server/scheduler/quotas.h"

namespace buildml::server {

// What a job takes of a host, and whose quotas that counts against.
struct JobSize {
  enum Resource : uint8_t { kCpus, kMemory, kDisk, kDevices, kResources };

  static JobSize Of(const v1::Requirements& asked, const Payers& payers);
  // Whether a job of this size can start whenever one of `other` can: it takes no more of anything,
  // and counts against no other quota.
  bool IsWithin(const JobSize& other) const;

  std::array<int64_t, kResources> amounts = {};
  Payers payers = {};
};

// A test that, if it passes a size, passes each size within it too.
using SizeFilter = absl::FunctionRef<bool(const JobSize&)>;

// A lower bound on a set of sizes: each has one of these within it. The bound is exact while the
// set has only a few sizes with no other within them. Past that, the most alike are joined.
class LeastSizes {
 public:
  void Add(const JobSize& size);
  void Add(const LeastSizes& others);
  // False only if no size of the set passes.
  bool MayPass(SizeFilter filter) const;

 private:
  void JoinMostAlike();

  absl::InlinedVector<JobSize, 1> sizes_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_LEAST_SIZES_H_
