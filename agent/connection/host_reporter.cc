#include "agent/connection/host_reporter.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "agent/host/accelerators.h"
#include "agent/host/features.h"
#include "agent/os/machine.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr size_t kReportedBlobs = 1024;
// How long start-up waits for the engine's first check. With a longer wait, a hung engine could
// cost running jobs their leases.
constexpr std::chrono::seconds kFirstCheckWait(5);

}  // namespace

HostReporter::HostReporter(const Settings& settings, HostMonitor monitor, Engine* engine,
                           Builder* builder, Stores& stores, ReportQueue& reports)
    : ephemeral_(settings.ephemeral),
      device_trials_(settings.device_trials),
      system_root_(settings.attempts.system_root),
      engine_(engine),
      builder_(builder),
      stores_(stores),
      reports_(reports),
      monitor_(std::move(monitor)),
      allow_host_jobs_(settings.attempts.allow_host_jobs),
      engine_problem_(engine == nullptr ? "" : engine->name() + " has not answered yet"),
      min_free_disk_(monitor_.settings().min_free_disk) {
  if (engine != nullptr) {
    containers_.emplace(*engine, settings.attempts, stores.scratch, settings.interval,
                        [this] { Post({}); });
  }
  const std::future<void> checked = first_check_.get_future();
  lister_.Start(absl::InfiniteDuration(), [this] {
    AnswerImages();
    return absl::InfiniteDuration();
  });
  checker_.Start(absl::ZeroDuration(), [this, interval = settings.interval] {
    CheckAll();
    return interval;
  });
  InspectAndPost({}, {});
  checked.wait_for(kFirstCheckWait);
}

HostReporter::~HostReporter() {
  ending_.Raise();
  if (containers_) containers_->Stop();
}

void HostReporter::RequestImages(int64_t token) {
  images_token_ = token;
  lister_.Request();
}

void HostReporter::RequestProbe() {
  probe_requested_ = true;
  checker_.Request();
}

void HostReporter::Configure(HostSettings host, const AttemptSettings& attempts) {
  {
    const absl::MutexLock looking(&monitor_mutex_);
    const absl::MutexLock lock(&mutex_);
    min_free_disk_ = host.min_free_disk;
    monitor_.Configure(std::move(host));
    allow_host_jobs_ = attempts.allow_host_jobs;
  }
  if (containers_) containers_->Configure(attempts);
  InspectAndPost({}, {});
}

void HostReporter::SetGoingAway(Notice notice, const std::string& reason) {
  {
    const absl::MutexLock lock(&mutex_);
    const auto known = going_away_.find(notice);
    if (reason == (known == going_away_.end() ? "" : known->second)) return;
    going_away_[notice] = reason;
    if (reason.empty()) going_away_.erase(notice);
  }
  reason.empty() ? LogInfo("a notice that this machine is going away was withdrawn")
                 : LogWarning("this machine is going away: ", reason);
  Post({});
}

SystemState HostReporter::LookForShutdown() {
  const SystemState state = AskSystemState(system_root_);
  if (state == SystemState::kShuttingDown) SetGoingAway(Notice::kShutdown, "it is shutting down");
  return state;
}

bool HostReporter::IsGoingAway() {
  LookForShutdown();
  const absl::MutexLock lock(&mutex_);
  return !going_away_.empty();
}

std::string HostReporter::WhyShuttingDown() {
  // A notice can stand for hours, and a job that fails meanwhile must not be repeated because of
  // it.
  if (LookForShutdown() == SystemState::kUp) return "";
  const absl::MutexLock lock(&mutex_);
  return going_away_.empty() ? "" : going_away_.begin()->second;
}

v1::Host HostReporter::CurrentHost() {
  const absl::MutexLock lock(&mutex_);
  return host_;
}

void HostReporter::ClaimDevices(const std::vector<std::string>& device_ids) {
  const absl::MutexLock looking(&monitor_mutex_);
  monitor_.Claimed(CurrentHost(), device_ids);
}

void HostReporter::Report(const v1::AttemptReport& report) {
  v1::AttachRequest news;
  *news.add_attempts() = report;
  if (report.phase() != v1::ATTEMPT_PHASE_ENDED) return reports_.Post(std::move(news));
  // A fault with a finding has been through ProbeFor, which posted the host.
  const bool fault = report.outcome().failure() == v1::FAILURE_KIND_HOST_FAULT &&
                     report.outcome().host_finding() == v1::HOST_FINDING_UNSPECIFIED;
  const auto& devices = report.grant().device_ids();
  if (!fault && devices.empty()) return reports_.Post(std::move(news));
  // The engine is checked before the report goes, so that the next job is not sent to a host that
  // has just broken.
  if (fault) CheckEngine(/*thorough=*/true);
  if (fault && containers_) containers_->Doubt({devices.begin(), devices.end()});
  InspectAndPost({devices.begin(), devices.end()}, std::move(news));
}

void HostReporter::PulledImage() {
  // On failure the list stays as it was until the next check.
  if (ListImages().ok()) Post({});
}

void HostReporter::SetLeftovers(const std::string& attempt_id, const std::string& problem) {
  {
    const absl::MutexLock lock(&mutex_);
    leftovers_[attempt_id] = problem;
    if (problem.empty()) leftovers_.erase(attempt_id);
  }
  Post({});
}

void HostReporter::CheckAll() {
  const bool probe = probe_requested_.exchange(false);
  CheckEngine(/*thorough=*/probe);
  Post({});
  std::call_once(first_check_once_, [this] { first_check_.set_value(); });
  RepeatFailedProbes();
  InspectAndPost({}, {});
  PostLoad();
  if (!probe) return;
  v1::AttachRequest news;
  news.mutable_probe_result()->set_problem(Probe());
  reports_.Post(std::move(news));
}

void HostReporter::PostLoad() {
  const absl::MutexLock looking(&monitor_mutex_);
  v1::AttachRequest news;
  *news.mutable_load() = meter_.Measure(CurrentHost(), monitor_.settings(), monitor_.state_dir());
  if (engine_ != nullptr) {
    const EngineDisk images = engine_->Disks().images;
    news.mutable_load()->set_total_engine_disk_bytes(DiskSize(images.reached_by).count());
    news.mutable_load()->set_free_engine_disk_bytes(images.Room().value_or(Bytes()).count());
  }
  reports_.Post(std::move(news));
}

void HostReporter::CheckEngine(bool thorough) {
  if (engine_ == nullptr) return;
  {
    const absl::MutexLock lock(&mutex_);
    thorough = thorough || !engine_problem_.empty();
  }
  // A disk that was reached through the daemon's process is lost when the daemon restarts.
  const EngineDisk images = engine_->Disks().images;
  thorough = thorough || (images.reached_by != images.folder && !images.Room());
  const absl::Status status = thorough ? engine_->Check(ending_.AsCancelled()) : absl::OkStatus();
  if (status.ok() && builder_ != nullptr) CheckBuilder();
  SetEngineStatus(status.ok() ? ListImages() : status);
}

void HostReporter::CheckBuilder() {
  const absl::Status status = builder_->Check(ending_.AsCancelled());
  const absl::MutexLock lock(&mutex_);
  if (ending_.raised() || builder_status_ == status) return;
  status.ok() ? LogInfo("this host takes bake jobs")
              : LogWarning("this host takes no bake jobs: ", Printable(status.message()));
  builder_status_ = status;
}

void HostReporter::AnswerImages() {
  v1::AttachRequest news;
  news.set_listed_images(images_token_.exchange(0));
  if (engine_ != nullptr && !ImagesAreCurrent()) {
    if (const absl::Status status = ListImages(); !status.ok()) SetEngineStatus(status);
  }
  Post(std::move(news));
}

// Whether `images_` is still right, found without starting the engine. A job with a local image
// waits for the list, and Podman takes tens of milliseconds to start.
bool HostReporter::ImagesAreCurrent() {
  const std::string stamp = engine_->ImagesStamp();
  const absl::MutexLock lock(&mutex_);
  return !stamp.empty() && stamp == images_stamp_ && images_have_cuda_envs_ == HasNvidiaGpus();
}

bool HostReporter::HasNvidiaGpus() const {
  return std::ranges::any_of(host_.devices(),
                             [](const v1::Device& device) { return device.kind() == kCuda; });
}

absl::Status HostReporter::ListImages() {
  absl::ReleasableMutexLock numbering(&mutex_);
  const int64_t listing = ++listings_begun_;
  const bool with_cuda_envs = HasNvidiaGpus();
  numbering.Release();
  std::string stamp = engine_->ImagesStamp();
  ASSIGN_OR_RETURN(std::vector<v1::HostImage> images, engine_->ListImages(ending_.AsCancelled()));
  if (with_cuda_envs) cuda_envs_.Fill(*engine_, images, ending_.AsCancelled());
  const absl::MutexLock lock(&mutex_);
  if (listing > newest_listing_) {
    newest_listing_ = listing;
    images_ = std::move(images);
    images_stamp_ = std::move(stamp);
    images_have_cuda_envs_ = with_cuda_envs;
  }
  return absl::OkStatus();
}

void HostReporter::SetEngineStatus(const absl::Status& status) {
  if (ending_.raised()) return;
  const std::string problem =
      Printable(Annotate(status, engine_->name() + " does not work").message());
  const absl::MutexLock lock(&mutex_);
  if (problem == engine_problem_) return;
  status.ok() ? LogInfo(engine_->name(), " works") : LogWarning(problem);
  engine_problem_ = problem;
}

void HostReporter::InspectAndPost(const std::vector<std::string>& released,
                                  v1::AttachRequest news) {
  const absl::MutexLock looking(&monitor_mutex_);
  if (!released.empty()) monitor_.Released(released);
  v1::Host host = monitor_.Inspect();
  {
    const absl::MutexLock lock(&mutex_);
    host_ = std::move(host);
  }
  Post(std::move(news));
}

void HostReporter::Post(v1::AttachRequest news) {
  const absl::MutexLock lock(&mutex_);
  v1::Host& host = *news.mutable_host() = host_;
  host.set_engine(engine_ == nullptr ? "" : engine_->name());
  host.set_engine_problem(EngineProblem());
  host.set_can_bake(builder_status_ && builder_status_->ok());
  host.set_allows_host_jobs(allow_host_jobs_);
  AnnounceFeatures(host);
  host.set_ephemeral(ephemeral_);
  if (containers_ && device_trials_ && engine_problem_.empty()) containers_->Mark(host);
  if (host.problem().empty()) host.set_problem(write_problem_);
  if (!leftovers_.empty()) host.set_problem(leftovers_.begin()->second);
  if (!going_away_.empty()) {
    host.set_going_away(going_away_.begin()->second);
    host.set_problem("the machine is going away: " + host.going_away());
  }
  v1::Inventory& inventory = *news.mutable_inventory();
  for (const v1::HostImage& image : images_) *inventory.add_images() = image;
  for (const v1::HostCache& cache : stores_.caches.List()) *inventory.add_caches() = cache;
  if (builder_ != nullptr) {
    for (const v1::HostCache& cache : builder_->Caches()) *inventory.add_caches() = cache;
  }
  for (const std::string& mirror : stores_.mirrors.List()) inventory.add_mirrors(mirror);
  for (const std::string& blob : stores_.blobs.Recent(kReportedBlobs)) inventory.add_blobs(blob);
  reports_.Post(std::move(news));
}

}  // namespace buildml::agent
