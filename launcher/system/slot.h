// Admission: the right to run one compiler process, within the job's CPUs and memory.

#ifndef LAUNCHER_SYSTEM_SLOT_H_
#define LAUNCHER_SYSTEM_SLOT_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "buildml/launcher/v1/settings.pb.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "launcher/parse/seats.h"

namespace buildml::launcher {

// Launchers agree on slots through files in the job's shared folder, so admission goes on while the
// agent is down, and a launcher that is killed loses its slot. If those files cannot be used, every
// request is granted at once. Each thread needs a Slot of its own.
class Slot {
 public:
  Slot(Path shared, const v1::Settings& settings);
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { Release(); }

  // Waits for a CPU and for `need` of memory. Zero means unknown, and is then guessed from the
  // peaks that Report has been given. It does nothing if the slot is held.
  void Acquire(Bytes need);
  void Release();
  // Tells later guesses about a compiler that ran in this slot.
  void Report(Bytes peak);

  bool held() const { return seat_.has_value(); }
  // The memory that was last acquired.
  Bytes need() const { return need_; }
  // The memory that compilers may use together. One that needs it all runs alone.
  Bytes budget() const { return budget_; }

 private:
  struct Table {
    int64_t last_ticket = 0;
    int64_t usual_peak_bytes = 0;
    std::vector<Seat> seats;
  };

  // Calls `change` with the table locked, and writes the table back if that returns true.
  bool Update(absl::FunctionRef<bool(Table&)> change);
  // Repeats Update until it returns true, and frees the seats of launchers that have died
  // meanwhile.
  void UpdateUntil(absl::FunctionRef<bool(Table&)> change);
  bool TakeSeat(Table& table, Bytes need);
  bool FreeDeadSeats(Table& table) const;

  const Path shared_;
  const int slots_;
  const Bytes budget_;
  // The table's file. A seat's holder also keeps a lock on the byte at the seat's index.
  Fd file_;
  std::optional<size_t> seat_;
  Bytes need_;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_SYSTEM_SLOT_H_
