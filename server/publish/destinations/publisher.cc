#include "server/publish/destinations/publisher.h"

#include <map>
#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/pipeline/forge_release.h"
#include "common/pipeline/pipeline.h"
#include "server/access/policy/index_files.h"
#include "server/access/policy/scope.h"
#include "server/access/policy/sharing.h"
#include "server/publish/destinations/bucket.h"
#include "server/publish/destinations/file_bundles.h"
#include "server/publish/destinations/outside_destination.h"
#include "server/publish/destinations/package_repository.h"
#include "server/publish/destinations/release.h"
#include "server/publish/index/catalog.h"
#include "server/publish/index/routes.h"
#include "server/storage/db/runs.h"

namespace buildml::server::publish {
namespace {

std::string DestinationOf(const records::Publish& publish) {
  if (publish.has_index()) return "index:" + publish.index();
  if (publish.has_release()) {
    const records::ForgeRelease& release = publish.release();
    return "release:" + pipeline::ReleaseName(release.repository(), release.tag());
  }
  return publish.has_repository() ? "repository:" + publish.repository() : publish.bucket();
}

absl::StatusOr<PublishingRun> ReadPublishingRun(Database& database, const v1::Run& run,
                                                const records::RunPlan& plan) {
  ASSIGN_OR_RETURN(const bool gets_shared,
                   GetsSharedCredentials(database, run.repository(), run.scope()));
  return PublishingRun{.repository = run.repository(),
                       .is_admin = TrustOf(run.scope()) == Trust::kAdmin,
                       .is_trusted = IsTrustedToRelease(run.scope(), plan.by_admin()),
                       .gets_shared = gets_shared};
}

}  // namespace

class Publisher::Step final : public SendingStep {
 public:
  Step(Publisher& publisher, std::vector<JobOrder> orders)
      : publisher_(publisher), orders_(std::move(orders)), run_id_(orders_.front().job.run) {}

  std::string Begin(StepContext& context) override {
    status_ = publisher_.readers_.Read([this](Database& database) { return Load(database); });
    context.SetTimeLimit(timeout_);
    if (status_.ok()) status_ = CheckFiles(context);
    if (!status_.ok() || jobs_[0].has_index()) return "";
    absl::StatusOr<OutsideDestination> outside = FindOutside();
    status_ = outside.status();
    if (!status_.ok()) return "";
    outside_ = *std::move(outside);
    context.ShowWait(orders_, "publishing: " + WaitingFor("its turn at " + Place(), absl::Now()));
    return outside_.remote;
  }

  void Run(StepContext& context) override {
    context.SetTimeLimit(timeout_);
    if (status_.ok() && !jobs_[0].has_index()) status_ = SendOutside(context);
    context.Post([this](LoopContext& ctx) {
      Finish(ctx);
      return absl::OkStatus();
    });
  }

 private:
  absl::Status CheckFiles(const StepContext& context) {
    absl::StatusOr<PublishFiles> files = CollectFiles(
        publisher_.blobs_, jobs_, [&context] { return context.ShouldStop(); }, &left_out_);
    if (absl::IsInvalidArgument(files.status())) failure_ = v1::FAILURE_KIND_WHEEL_CHECK;
    ASSIGN_OR_RETURN(files_, std::move(files));
    return publisher_.readers_.Read([this](Database& database) {
      return AddBundles(database, publisher_.signer_, run_id_, jobs_, files_);
    });
  }

  absl::StatusOr<OutsideDestination> FindOutside() {
    if (jobs_[0].has_repository()) return PackageRepository();
    if (jobs_[0].has_release()) return Release();
    return Bucket();
  }

  absl::StatusOr<OutsideDestination> PackageRepository() const {
    ASSIGN_OR_RETURN(const RepositoryRule* const rule,
                     FindRepository(publisher_.settings_, jobs_[0].repository(), publishing_run_));
    const auto send = [rule](const PublishContext& context, PublishFiles& files) {
      return PublishToRepository(*rule, context, files);
    };
    return OutsideDestination{.place = "the repository " + rule->name,
                              .address = rule->upload_url,
                              .remote = rule->upload_url,
                              .policy = rule->policy,
                              .send = send};
  }

  absl::StatusOr<OutsideDestination> Bucket() const {
    ASSIGN_OR_RETURN(const BucketUrl url, BucketUrl::Parse(jobs_[0].bucket()));
    ASSIGN_OR_RETURN(const BucketRule* const rule,
                     FindBucket(publisher_.settings_, url, publishing_run_));
    const auto send = [this, url, rule](const PublishContext& context, PublishFiles& files) {
      const bool static_index =
          absl::c_any_of(jobs_, [](const records::Publish& job) { return job.static_index(); });
      const Rclone folder(publisher_.settings_.rclone, url, rule->options, context.retry,
                          context.stopped);
      return PublishToBucket(folder, context, publisher_.scratch_, static_index, files);
    };
    return OutsideDestination{.place = url.text,
                              .address = url.text,
                              .remote = rule->prefix,
                              .policy = rule->policy,
                              .send = send};
  }

  absl::StatusOr<OutsideDestination> Release() {
    ASSIGN_OR_RETURN(records::ForgeRelease wanted, MergeReleases(jobs_));
    ASSIGN_OR_RETURN(const ReleaseTarget target,
                     FindReleaseTarget(publisher_.settings_, publisher_.readers_, publisher_.blobs_,
                                       publishing_run_, std::move(wanted), is_dry_run()));
    RETURN_IF_ERROR(FitToForge(target.repo.forge().kind(), files_));
    const auto send = [this, target](const PublishContext& context, PublishFiles& files) {
      return PublishToRelease(target, publisher_.forge_tokens_, context, files);
    };
    return OutsideDestination{.place = target.Place(),
                              .address = target.Address(),
                              .remote = "releases of " + target.repo.name(),
                              .policy = target.policy,
                              .send = send};
  }

  std::string Place() const { return Printable(outside_.place); }

  // Reports each job's outcome to the scheduler, on the loop's thread. Wheels are added to an index
  // only here, so that they are committed together with their jobs' success.
  void Finish(LoopContext& ctx) {
    const auto is_wanted = [&ctx](const JobOrder& order) { return ctx.scheduler.IsWanted(order); };
    if (!absl::c_all_of(orders_, is_wanted)) return;
    if (status_.ok() && jobs_[0].has_index()) status_ = ToIndex(jobs_[0].index(), ctx);
    v1::Outcome outcome;
    if (absl::IsCancelled(status_)) {
      outcome = Failure(v1::FAILURE_KIND_TIME_LIMIT,
                        "publishing took more than the time limit of " + HumanDuration(timeout_));
    } else if (!status_.ok()) {
      outcome = Failure(failure_, PrintableLines(status_.message()));
    }
    std::vector<std::vector<v1::Publication>> publications = Publications();
    publications.resize(orders_.size());
    left_out_.resize(orders_.size());
    for (size_t i = 0; i < orders_.size(); ++i) {
      ctx.scheduler.OnReleased({.order = orders_[i],
                                .outcome = outcome,
                                .publications = std::move(publications[i]),
                                .left_out = left_out_[i]},
                               ctx.now);
    }
  }

  absl::Status Load(Database& database) {
    ASSIGN_OR_RETURN(const records::RunRecord record, ReadRun(database, run_id_));
    ASSIGN_OR_RETURN(const records::RunPlan plan, ReadRunPlan(database, run_id_));
    is_promotion_ = record.run().event() == pipeline::kPromotionEvent;
    ASSIGN_OR_RETURN(publishing_run_, ReadPublishingRun(database, record.run(), plan));
    for (const JobOrder& order : orders_) {
      ASSIGN_OR_RETURN(const records::JobRecord job, ReadJob(database, order.job));
      const records::Publish& publish = jobs_.emplace_back(job.release().publish());
      timeout_ = std::max(timeout_, FromProto(job.release().timeout()));
      if (DestinationOf(publish) != DestinationOf(jobs_[0]) ||
          publish.dry_run() != jobs_[0].dry_run()) {
        return absl::FailedPreconditionError(
            "jobs that publish together must have one destination, and all or none be dry runs");
      }
      for (const v1::File& file : publish.files()) {
        if (file.has_origin()) origins_[file.sha256()] = file.origin();
      }
    }
    return CheckOffered(database);
  }

  // Files that came from an index can be yanked or pruned while their jobs wait, so this is checked
  // again at the last moment before the first of them is published.
  absl::Status CheckOffered(Database& database) const {
    for (const records::Publish& job : jobs_) {
      for (const v1::File& file : job.files()) RETURN_IF_ERROR(CheckStillOffered(database, file));
    }
    return absl::OkStatus();
  }

  bool is_dry_run() const { return jobs_[0].dry_run(); }

  absl::Status ToIndex(const std::string& name, LoopContext& ctx) {
    RETURN_IF_ERROR(CheckOffered(ctx.database));
    index::UploadBatch delivery = {.index = name,
                                   .repository = publishing_run_.repository,
                                   .run_id = Raw(run_id_),
                                   .by_admin = publishing_run_.is_admin,
                                   // A dry run counts as trusted, so that a branch can rehearse a
                                   // release.
                                   .is_trusted = publishing_run_.is_trusted || is_dry_run()};
    for (const PublishFile& item : files_) {
      BUILDML_CHECK(item.metadata.has_value());
      delivery.wheels.push_back({item.file, item.metadata->text});
      const auto origin = origins_.find(item.file.sha256());
      if (origin == origins_.end() || origin->second.uploaded_by().empty()) continue;
      v1::IndexFile& uploaded = delivery.wheels.back().file;
      uploaded.set_uploaded_by(origin->second.uploaded_by());
      *uploaded.mutable_upload_time() = origin->second.upload_time();
    }
    ASSIGN_OR_RETURN(const std::vector<index::Entry> entries,
                     is_dry_run() ? index::CheckUploadBatch(ctx.database, delivery)
                                  : index::AddUploadBatch(ctx.database, delivery, ctx.now));
    if (!is_dry_run()) ctx.scheduler.OnIndexChanged(name);
    for (size_t i = 0; i < entries.size(); ++i) {
      files_[i].settled = true;
      files_[i].existed = entries[i].existed;
      if (!entries[i].file.pruned()) files_[i].location = index::FilePath(name, entries[i].file);
    }
    return absl::OkStatus();
  }

  absl::Status SendOutside(const StepContext& step) {
    const bool is_granted = publishing_run_.is_trusted || outside_.policy.unprotected;
    // A branch may rehearse a release, but the dry run of a promotion must foretell the real one.
    if (!is_granted && (!is_dry_run() || is_promotion_)) {
      return absl::PermissionDeniedError(
          absl::StrCat(is_promotion_ ? "only an admin may promote the files of unprotected runs to "
                                     : "only protected runs may publish to ",
                       DestinationOf(jobs_[0]),
                       ", unless its entry in the server's settings has \"unprotected: true\""));
    }
    const std::function<bool()> stopped = [&step] { return step.ShouldStop(); };
    // A takeover must not lose the builds, or the approval, behind what the destination gets.
    RETURN_IF_ERROR(publisher_.loop_.barrier().Wait(stopped));
    SentFiles sent_files(publisher_.readers_, publisher_.loop_, outside_.address, stopped);
    const auto show = [&](const std::string& remark) {
      step.ShowWait(orders_, absl::StrCat("publishing to ", Place(), remark));
    };
    const auto work = [&]() -> absl::Status {
      show("");
      RETURN_IF_ERROR(
          publisher_.readers_.Read([this](Database& database) { return CheckOffered(database); }));
      RETURN_IF_ERROR(sent_files.Check(files_));
      if (is_granted) {
        return outside_.send(
            {publisher_.blobs_, sent_files, publisher_.retry_, is_dry_run(), stopped, show},
            files_);
      }
      // This is a dry run that may not use the destination's credentials, even to read, so reports
      // every file as publishable without asking.
      for (PublishFile& item : files_) item.settled = true;
      return absl::OkStatus();
    };
    return is_dry_run() ? work() : publisher_.locks_.With(outside_.address, stopped, work);
  }

  std::vector<std::vector<v1::Publication>> Publications() const {
    std::vector<std::vector<v1::Publication>> by_job(jobs_.size());
    for (const PublishFile& item : files_) {
      if (!item.settled) continue;
      v1::Publication publication;
      publication.set_file_name(item.file.file_name());
      publication.set_sha256(item.file.sha256());
      publication.set_destination(DestinationOf(jobs_[0]));
      publication.set_location(item.location);
      publication.set_existed(item.existed);
      publication.set_dry_run(is_dry_run());
      if (const auto origin = origins_.find(item.file.sha256()); origin != origins_.end()) {
        *publication.mutable_origin() = origin->second;
      }
      for (const size_t job : item.jobs) by_job[job].push_back(publication);
    }
    return by_job;
  }

  Publisher& publisher_;
  const std::vector<JobOrder> orders_;
  const RunId run_id_;
  PublishingRun publishing_run_;
  std::vector<records::Publish> jobs_;
  bool is_promotion_ = false;
  // Of the files that were taken from an index, by digest.
  std::map<std::string, v1::IndexOrigin> origins_;
  absl::Duration timeout_;
  // Unset for an index.
  OutsideDestination outside_;
  // The leases on these files last until the transaction that pins them has been committed.
  PublishFiles files_;
  std::vector<v1::LeftOutFiles> left_out_;
  absl::Status status_;
  v1::FailureKind failure_ = v1::FAILURE_KIND_PUBLISH;
};

absl::Status Publisher::Init() const {
  RETURN_IF_ERROR(RemoveTree(scratch_));
  return MakeDirectories(scratch_, 0700);
}

absl::Status Publisher::CheckRelease(const v1::Run& run, const records::RunPlan& plan,
                                     const records::Publish& publish) const {
  ASSIGN_OR_RETURN(const PublishingRun asking, readers_.Get(ReadPublishingRun, run, plan));
  return FindReleaseTarget(settings_, readers_, blobs_, asking, publish.release(),
                           publish.dry_run())
      .status();
}

std::shared_ptr<SendingStep> Publisher::MakeStep(const std::vector<JobOrder>& orders) {
  return std::make_shared<Step>(*this, orders);
}

}  // namespace buildml::server::publish
