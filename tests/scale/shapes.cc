// Measures what one event costs the scheduler behind a queue of many different needs and owners.

#include <ctime>
#include <functional>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "server/scheduler/scheduler.h"

namespace buildml::server {
namespace {

constexpr int kSmallJobs = 300;
// The time between events, as on a busy server.
constexpr absl::Duration kTick = absl::Milliseconds(1);

struct Waiting {
  std::string repository = "busy";
  std::string scope = "refs/heads/main";
  std::string token;
  int64_t millicpus = 2000;
  Bytes memory = GiB(1);
  std::string label;
};

struct Case {
  const char* name;
  // Makes one of the jobs that wait. The one host has 1 CPU and 8 GiB free.
  std::function<Waiting(int)> make;
  // A second host comes and goes with each small job.
  bool has_visitor = false;
};

std::vector<Case> Cases() {
  const auto sized = [](int n) { return Waiting{.memory = GiB(1) + KiB(n)}; };
  const auto labelled = [](int n) { return Waiting{.label = absl::StrCat(n)}; };
  return {
      {"needs that fit no host", labelled},
      {"needs that fit a busy host", sized},
      {"needs short of CPUs or of memory",
       [&](int n) {
         return n % 2 == 0 ? sized(n) : Waiting{.millicpus = 500, .memory = GiB(9) + KiB(n)};
       }},
      {"needs that a held host keeps out",
       [](int n) { return Waiting{.millicpus = n == 0 ? 4000 : 1000, .memory = GiB(1) + KiB(n)}; }},
      {"needs that a cap keeps out",
       [](int n) { return Waiting{.token = "capped", .millicpus = 500, .memory = KiB(n + 1)}; }},
      {"scopes", [](int n) { return Waiting{.scope = absl::StrCat("refs/heads/", n)}; }},
      {"repositories", [](int n) { return Waiting{.repository = absl::StrCat("r", n)}; }},
      {"needs, as a host comes and goes",
       [=](int n) { return n % 2 == 0 ? sized(n) : labelled(n); }, true},
  };
}

class ShapesBench {
 public:
  ShapesBench(const Case& tried, int waiting) : case_(tried) {
    v1::QuotaLimits cap;
    cap.set_max_millicpus(3000);
    scheduler_.SetQuota({v1::OWNER_KIND_TOKEN, "capped"}, cap);
    Attach("host", 4000);
    Submit({.token = "capped", .millicpus = 3000, .memory = GiB(8)}, 1);
    for (int number = 0; number < waiting; ++number) Submit(tried.make(number), 1);
    started_.clear();
  }

  // Submits a job that fits, behind all that wait, and ends it. Returns the events that this took.
  int RunSmallJob() {
    const int64_t before = events_;
    if (case_.has_visitor) {
      Attach("visitor", 500);
      scheduler_.OnDetach("visitor", now_);
      Advance();
    }
    Submit({.repository = "other", .millicpus = 1000}, 0);
    BUILDML_CHECK(started_.size() == 1);
    v1::AttachRequest message;
    v1::AttemptReport& report = *message.add_attempts();
    report.set_attempt_id(std::exchange(started_, {}).front());
    report.set_phase(v1::ATTEMPT_PHASE_ENDED);
    scheduler_.OnAgentMessage("host", message, now_);
    Advance();
    return static_cast<int>(events_ - before);
  }

 private:
  void Attach(const std::string& name, int64_t millicpus) {
    v1::AttachRequest greeting;
    greeting.mutable_hello()->set_name(name);
    greeting.mutable_hello()->set_instance_id(name);
    greeting.mutable_hello()->set_protocol_version(kProtocolVersion);
    v1::Host& host = *greeting.mutable_host();
    host.set_arch("x86_64");
    host.set_allows_host_jobs(true);
    host.set_millicpus(millicpus);
    host.set_memory_bytes(GiB(16).count());
    BUILDML_CHECK(scheduler_.OnAttach(greeting, now_).ok());
    Advance();
  }

  void Submit(const Waiting& job, int priority) {
    records::RunRecord record;
    record.set_quota_token(job.token);
    v1::Run& run = *record.mutable_run();
    run.set_id(++last_run_);
    run.set_repository(job.repository);
    run.set_scope(job.scope);
    *run.mutable_create_time() = ToProto(now_);
    std::vector<records::JobRecord> jobs(1);
    jobs[0].mutable_job()->set_state(v1::JOB_STATE_WAITING);
    scheduler_.Submit(Run(std::move(record), std::move(jobs)), now_);

    auto plan = std::make_shared<records::ExecutionPlan>();
    v1::JobSpec& spec = *plan->mutable_spec();
    spec.set_repository(job.repository);
    spec.set_scope(job.scope);
    v1::Requirements& asked = *spec.mutable_requirements();
    asked.set_arch("x86_64");
    asked.set_millicpus(job.millicpus);
    asked.set_memory_bytes(job.memory.count());
    if (!job.label.empty()) (*asked.mutable_labels())["site"] = job.label;
    Prepared::Work work = {.plan = std::move(plan), .priority = priority};
    // A small job is known to be short, so that it may use a host that is held.
    *work.profile.mutable_warm_time() = ToProto(priority == 0 ? absl::Seconds(1) : absl::Hours(1));
    scheduler_.OnPrepared({scheduler_.TakeChanges().prepare.at(0), std::move(work)}, now_);
    // The jobs that wait come in batches, which only makes the set-up quicker.
    if (priority == 0 || last_run_ % 100 == 1) Advance();
  }

  void Advance() {
    ++events_;
    now_ += kTick;
    scheduler_.Advance(now_);
    const Changes changes = scheduler_.TakeChanges();
    for (const auto& [agent, orders] : changes.orders) {
      for (const v1::Assignment& order : orders.start()) started_.push_back(order.attempt_id());
    }
    scheduler_.NextWake();
  }

  const Case& case_;
  absl::Time now_ = absl::FromUnixSeconds(1'800'000'000);
  int64_t last_attempt_ = 0;
  int64_t last_run_ = 0;
  int64_t events_ = 0;
  Scheduler scheduler_{SchedulerSettings(), [this] { return absl::StrCat(++last_attempt_); },
                       StoredState(), now_};
  std::vector<std::string> started_;
};

absl::Duration CpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

void MeasureCase(const Case& tried, int waiting) {
  ShapesBench bench(tried, waiting);
  bench.RunSmallJob();
  const absl::Duration before = CpuTime();
  int events = 0;
  for (int job = 0; job < kSmallJobs; ++job) events += bench.RunSmallJob();
  std::cout << absl::StrFormat("%-36s %10.1f us of CPU\n", tried.name,
                               absl::ToDoubleMicroseconds(CpuTime() - before) / events);
}

}  // namespace
}  // namespace buildml::server

int main(int argc, char** argv) {
  int waiting = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &waiting) || waiting < 1) {
    std::cerr << "usage: buildml-shapes WAITING_JOBS\n";
    return 2;
  }
  for (const auto& tried : buildml::server::Cases()) buildml::server::MeasureCase(tried, waiting);
  return 0;
}
