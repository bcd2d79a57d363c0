#include "server/publish/publisher.h"

#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/grants/scope.h"
#include "server/grants/sharing.h"
#include "server/index/catalog.h"
#include "server/index/routes.h"
#include "server/publish/bucket.h"
#include "server/publish/repository.h"
#include "server/store/runs.h"

namespace buildml::server::publish {
namespace {

// What all groups share. Thread-safe.
struct Depot {
  Depot(Core& core, Settings settings, Path scratch)
      : core(core), settings(std::move(settings)), scratch(std::move(scratch)) {}

  Core& core;
  const Settings settings;
  const Path scratch;
  // By outside destination.
  KeyedLock locks;
};

std::string DestinationOf(const records::Publish& publish) {
  if (publish.has_index()) return "index:" + publish.index();
  return publish.has_repository() ? "repository:" + publish.repository() : publish.bucket();
}

// The publishing of one group: Prepare on a worker, and then Finish on the loop's thread.
class Shipment {
 public:
  Shipment(Depot& depot, PublishGroup group)
      : depot_(depot), core_(depot.core), group_(std::move(group)) {}

  void Prepare() {
    status_ = core_.readers.Read([this](Database& database) { return Load(database); });
    if (!status_.ok()) return;
    absl::StatusOr<Parcel> parcel = Pack(core_.blobs, jobs_, stopped_);
    status_ = parcel.status();
    if (absl::IsInvalidArgument(status_)) failure_ = v1::FAILURE_KIND_WHEEL_CHECK;
    if (!status_.ok()) return;
    parcel_ = *std::move(parcel);
    if (jobs_[0].has_repository()) status_ = ToRepository(jobs_[0].repository());
    if (jobs_[0].has_bucket()) status_ = ToBucket(jobs_[0].bucket());
  }

  Published Finish(Turn& turn) {
    if (status_.ok() && jobs_[0].has_index()) status_ = ToIndex(jobs_[0].index(), turn);
    Published published = {.publications = Publications()};
    if (absl::IsCancelled(status_)) {
      // Had the jobs been cancelled, this would not run.
      published.outcome =
          Failure(v1::FAILURE_KIND_TIME_LIMIT,
                  "publishing took more than the time limit of " + HumanDuration(timeout_));
    } else if (!status_.ok()) {
      published.outcome = Failure(failure_, PrintableLines(status_.message()));
    }
    return published;
  }

 private:
  absl::Status Load(Database& database) {
    ASSIGN_OR_RETURN(const records::RunRecord record, ReadRun(database, group_.run));
    ASSIGN_OR_RETURN(const records::RunPlan plan, ReadRunPlan(database, group_.run));
    const Trust trust = TrustOf(record.run().scope());
    asker_ = {.repository = record.run().repository(),
              .is_admin = trust == Trust::kAdmin,
              .is_trusted = trust == Trust::kAdmin || trust == Trust::kProtected ||
                            (plan.by_admin() && trust != Trust::kFork)};
    ASSIGN_OR_RETURN(asker_.gets_shared,
                     GetsSharedCredentials(database, asker_.repository, record.run().scope()));
    for (const int index : group_.jobs) {
      ASSIGN_OR_RETURN(const records::JobRecord job, ReadJob(database, {group_.run, index}));
      const records::Publish& publish = jobs_.emplace_back(job.release().publish());
      timeout_ = std::max(timeout_, FromProto(job.release().timeout()));
      if (DestinationOf(publish) != DestinationOf(jobs_[0]) ||
          publish.dry_run() != jobs_[0].dry_run()) {
        return absl::FailedPreconditionError(
            "jobs that publish together must have one destination, and all or none be dry runs");
      }
    }
    stopped_ = [this, deadline = SteadyNow() + timeout_] {
      return group_.cancelled() || SteadyNow() > deadline;
    };
    return absl::OkStatus();
  }

  bool is_dry_run() const { return jobs_[0].dry_run(); }

  absl::Status ToIndex(const std::string& name, Turn& turn) {
    index::Delivery delivery = {.index = name,
                                .repository = asker_.repository,
                                .run_id = Raw(group_.run),
                                .by_admin = asker_.is_admin,
                                // A branch may rehearse a release.
                                .is_trusted = asker_.is_trusted || is_dry_run()};
    for (const Item& item : parcel_) {
      BUILDML_CHECK(item.metadata.has_value());
      delivery.wheels.push_back({item.file, item.metadata->text});
    }
    ASSIGN_OR_RETURN(const std::vector<index::Entry> entries,
                     is_dry_run() ? index::CheckDelivery(turn.database, delivery)
                                  : index::Deliver(turn.database, delivery, turn.now));
    for (size_t i = 0; i < entries.size(); ++i) {
      parcel_[i].settled = true;
      parcel_[i].existed = entries[i].existed;
      if (!entries[i].file.pruned()) parcel_[i].location = index::FilePath(name, entries[i].file);
    }
    return absl::OkStatus();
  }

  absl::Status ToRepository(const std::string& name) {
    ASSIGN_OR_RETURN(const RepositoryRule* rule, FindRepository(depot_.settings, name, asker_));
    // By address, since a name in the settings may come to mean another repository.
    return SendOutside(rule->upload_url, rule->grant, [&](const Errand& errand) {
      return SendToRepository(*rule, errand, parcel_);
    });
  }

  absl::Status ToBucket(const std::string& text) {
    ASSIGN_OR_RETURN(const BucketUrl url, BucketUrl::Parse(text));
    ASSIGN_OR_RETURN(const BucketRule* rule, FindBucket(depot_.settings, url, asker_));
    const bool static_index =
        absl::c_any_of(jobs_, [](const records::Publish& job) { return job.static_index(); });
    return SendOutside(url.text, rule->grant, [&](const Errand& errand) {
      const Rclone folder(depot_.settings.rclone, url, rule->options, errand.retry, stopped_);
      return SendToBucket(folder, errand, depot_.scratch, static_index, parcel_);
    });
  }

  absl::Status SendOutside(const std::string& address, const Grant& grant,
                           const std::function<absl::Status(const Errand&)>& send) {
    const bool is_granted = asker_.is_trusted || grant.unprotected;
    if (!is_granted && !is_dry_run()) {
      return absl::PermissionDeniedError(
          absl::StrCat("only protected runs may publish to ", DestinationOf(jobs_[0]),
                       ", unless its entry in the server's settings has \"unprotected: true\""));
    }
    Ledger ledger(core_.readers, core_.loop, address);
    const auto work = [&]() -> absl::Status {
      RETURN_IF_ERROR(ledger.Check(parcel_));
      if (is_granted) {
        return send({core_.blobs, ledger, core_.tools.settings.retry, is_dry_run(), stopped_});
      }
      // Such a dry run may not use the credentials, even to look.
      for (Item& item : parcel_) item.settled = true;
      return absl::OkStatus();
    };
    return is_dry_run() ? work() : depot_.locks.With(address, stopped_, work);
  }

  std::vector<std::vector<v1::Publication>> Publications() const {
    std::vector<std::vector<v1::Publication>> by_job(jobs_.size());
    for (const Item& item : parcel_) {
      if (!item.settled) continue;
      v1::Publication publication;
      publication.set_file_name(item.file.file_name());
      publication.set_sha256(item.file.sha256());
      publication.set_destination(DestinationOf(jobs_[0]));
      publication.set_location(item.location);
      publication.set_existed(item.existed);
      publication.set_dry_run(is_dry_run());
      for (const size_t job : item.jobs) by_job[job].push_back(publication);
    }
    return by_job;
  }

  Depot& depot_;
  Core& core_;
  const PublishGroup group_;
  Asker asker_;
  std::vector<records::Publish> jobs_;
  absl::Duration timeout_;
  std::function<bool()> stopped_;
  // Its holds last until the turn that pins the blobs has been committed.
  Parcel parcel_;
  absl::Status status_;
  v1::FailureKind failure_ = v1::FAILURE_KIND_PUBLISH;
};

}  // namespace

absl::Status Install(Core& core, const Settings& settings, const Path& scratch) {
  RETURN_IF_ERROR(RemoveTree(scratch));
  RETURN_IF_ERROR(MakeDirectories(scratch, 0700));
  const auto depot = std::make_shared<Depot>(core, settings, scratch);
  core.releaser.SetPublisher([depot](const PublishGroup& group) -> LastStep {
    const auto shipment = std::make_shared<Shipment>(*depot, group);
    shipment->Prepare();
    return [shipment](Turn& turn) { return shipment->Finish(turn); };
  });
  return absl::OkStatus();
}

}  // namespace buildml::server::publish
