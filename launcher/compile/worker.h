// Doing a piece of work once across the fleet, within the job's CPUs and memory.

#ifndef LAUNCHER_COMPILE_WORKER_H_
#define LAUNCHER_COMPILE_WORKER_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "launcher/compile/context.h"
#include "launcher/system/child.h"
#include "launcher/system/slot.h"

namespace buildml::launcher {

struct Obtained {
  entries::Product product;
  bool from_cache = false;
  // Whether the cache holds it or has been sent it.
  bool is_stored = true;
};

// One thread's work. It holds a slot from its first program on, except while it waits for a lease.
class Worker {
 public:
  enum class Work { kStep, kWholeCall };
  using Make = absl::FunctionRef<absl::StatusOr<entries::Product>()>;

  explicit Worker(Context& context) : context_(context), slot_(context.shared, context.settings) {}

  void TakeSlot();
  void ReleaseSlot() { slot_.Release(); }
  // Lets the peak of a unit that had no history guide the guesses for others.
  void ReportPeak(Bytes peak) { slot_.Report(peak); }

  // Runs a program in a slot. While it is killed for memory and does not have the job's memory to
  // itself, it is run again with more. `label` names its span.
  absl::StatusOr<Ended> Run(const Words& argv, const Environment& environment,
                            const std::string& label);
  // Run, for one part of a call. Errors: kResourceExhausted if it needs more memory than the job
  // has, and kAborted if it fails.
  absl::StatusOr<Ended> RunChecked(const Words& argv, const Environment& environment,
                                   const std::string& label);

  // The product under `key`. Nothing if there is none, or its late inputs have changed.
  std::optional<entries::Product> Find(const std::string& key);
  // Waits, without a slot, until the holder of the lease on `key` lets go of it.
  Lease Await(const std::string& key);

  // The product under `key`: from the cache, from whoever is making it now, or else from `make`.
  // kDataLoss: verification found the cached one wrong, and has replaced it.
  absl::StatusOr<Obtained> Obtain(Work work, const std::string& key, Make make);

 private:
  absl::StatusOr<Obtained> Verify(Work work, const std::string& key, entries::Product cached,
                                  Make make);
  bool Store(const std::string& key, const entries::Product& product);

  Context& context_;
  Slot slot_;
  // More than the history says, once a kill has shown that to be too little.
  Bytes raised_need_;
};

bool HaveSameFiles(const entries::Product& a, const entries::Product& b);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_WORKER_H_
