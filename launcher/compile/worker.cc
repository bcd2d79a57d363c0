#include "launcher/compile/worker.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "launcher/inputs/manifest.h"

namespace buildml::launcher {
namespace {

// A lease's holder counts as stuck after the longer of these two.
constexpr absl::Duration kLeastPatience = absl::Minutes(30);
constexpr int kPatienceInCompiles = 4;

}  // namespace

void Worker::TakeSlot() {
  if (slot_.held()) return;
  const absl::Time start = absl::Now();
  const int64_t learned = context_.history.peak_memory_bytes();
  slot_.Acquire(std::max(raised_need_, Bytes(learned + learned / 20)));
  context_.record.AddSpan("queue", start);
}

absl::StatusOr<Ended> Worker::Run(const Words& argv, const Environment& environment,
                                  const std::string& label) {
  while (true) {
    TakeSlot();
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(Ended ended, RunChild(argv, environment));
    context_.record.AddSpan(label, start);
    context_.record.AddCompileTime(ended.time);
    const bool retries = ended.WasKilled() && slot_.need() < slot_.budget();
    context_.record.Change([&](CompileCall& call) {
      call.set_peak_memory_bytes(std::max(call.peak_memory_bytes(), ended.peak_memory.count()));
      call.set_memory_retries(call.memory_retries() + (retries ? 1 : 0));
    });
    if (!retries) return ended;
    raised_need_ = Bytes(2 * std::max(slot_.need(), ended.peak_memory).count());
    slot_.Report(std::max(slot_.need(), ended.peak_memory));
    slot_.Release();
  }
}

absl::StatusOr<Ended> Worker::RunChecked(const Words& argv, const Environment& environment,
                                         const std::string& label) {
  ASSIGN_OR_RETURN(Ended ended, Run(argv, environment, label));
  if (ended.status == 0) return ended;
  if (!ended.WasKilled()) return absl::AbortedError(label);
  context_.ran_out_of_memory = true;
  WriteAll(STDERR_FILENO, ended.err).IgnoreError();
  return absl::ResourceExhaustedError(
      absl::StrCat(label, " was killed at ", FormatBytes(ended.peak_memory),
                   " although no other compiler ran; the job needs more memory"));
}

std::optional<entries::Product> Worker::Find(const std::string& key) {
  entries::Product product;
  if (!context_.cache.Get(key, product) || product.files().empty() ||
      FindDifference(product.late_inputs(), context_.folders, context_.states) != nullptr) {
    return std::nullopt;
  }
  return product;
}

Lease Worker::Await(const std::string& key) {
  slot_.Release();
  const absl::Time start = absl::Now();
  const absl::Duration usual = absl::Microseconds(context_.history.compile_micros());
  Lease lease =
      context_.cache.AwaitLease(key, std::max(kLeastPatience, kPatienceInCompiles * usual));
  context_.record.AddSpan("wait for another build", start);
  context_.record.Change([](CompileCall& call) { call.set_shared(true); });
  return lease;
}

absl::StatusOr<Obtained> Worker::Obtain(Work work, const std::string& key, Make make) {
  std::optional<entries::Product> cached = Find(key);
  Lease lease;
  if (!cached) {
    lease = context_.cache.TryLease(key);
    if (lease.is_taken) lease = Await(key);
    // A holder may have finished between the look-up and the grant.
    cached = Find(key);
  }
  if (!cached) {
    ASSIGN_OR_RETURN(entries::Product product, make());
    const bool is_stored = Store(key, product);
    return Obtained{.product = std::move(product), .is_stored = is_stored};
  }
  lease = {};
  if (context_.verifies) return Verify(work, key, *std::move(cached), make);
  context_.record.AddSavedTime(absl::Microseconds(cached->compile_micros()));
  return Obtained{.product = *std::move(cached), .from_cache = true};
}

absl::StatusOr<Obtained> Worker::Verify(Work work, const std::string& key, entries::Product cached,
                                        Make make) {
  ASSIGN_OR_RETURN(const entries::Product fresh, make());
  if (HaveSameFiles(cached, fresh)) {
    if (work == Work::kWholeCall)
      context_.record.Change([](CompileCall& call) { call.set_verified(true); });
    return Obtained{.product = std::move(cached), .from_cache = true};
  }
  // A compiler that does not repeat itself, as gcc with -flto, proves nothing about the entry.
  ASSIGN_OR_RETURN(entries::Product again, make());
  const bool repeats = HaveSameFiles(fresh, again) && context_.states.FindChanged().empty();
  if (work == Work::kStep && !repeats) {
    // With the cached output, the later steps and the whole call can still be compared.
    context_.has_unrepeatable_step = true;
    return Obtained{.product = std::move(cached), .from_cache = true};
  }
  if (work == Work::kWholeCall && (!repeats || context_.has_unrepeatable_step)) {
    return Obtained{.product = std::move(again), .is_stored = false};
  }
  // An empty product counts as none, and hides a protected entry that this job may not remove.
  if (!Store(key, fresh)) context_.cache.Put(key, entries::Product());
  return absl::DataLossError(key);
}

bool Worker::Store(const std::string& key, const entries::Product& product) {
  // No other build could use files that name one of this build's own folders.
  const auto names_folder = [this](const auto& file) {
    return context_.folders.AreMentionedIn(file.second) ||
           absl::StrContains(file.second, context_.scratch.string());
  };
  if (std::any_of(product.files().begin(), product.files().end(), names_folder) ||
      !context_.states.FindChanged().empty()) {
    return false;
  }
  context_.cache.Put(key, product);
  return true;
}

bool HaveSameFiles(const entries::Product& a, const entries::Product& b) {
  const auto is_in_b = [&b](const auto& file) {
    return b.files().contains(file.first) && b.files().at(file.first) == file.second;
  };
  return a.files().size() == b.files().size() &&
         std::all_of(a.files().begin(), a.files().end(), is_in_b);
}

}  // namespace buildml::launcher
