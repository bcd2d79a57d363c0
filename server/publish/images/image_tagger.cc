#include "server/publish/images/image_tagger.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "server/plan/jobs/registries.h"
#include "server/publish/images/provenance_pusher.h"
#include "server/remotes/git_calls.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/tags.h"

namespace buildml::server {
namespace {

class TagMover {
 public:
  TagMover(const PlanDeps& deps, const Signer& signer, Loop& loop, KeyedLock& locks,
           const v1::Run& run, const std::function<bool()>& stopped, Released& out)
      : deps_(deps),
        signer_(signer),
        loop_(loop),
        locks_(locks),
        run_(run),
        stopped_(stopped),
        out_(out),
        registries_(deps, run.repository(), run.scope(), stopped) {}

  absl::Status Run(const records::Release& release, const v1::Outcome& built) {
    if (release.dry_run()) {
      ListTags(release);
      return absl::OkStatus();
    }
    // A takeover must not lose the build, or the approval, behind what a registry gets.
    RETURN_IF_ERROR(loop_.barrier().Wait(stopped_));
    // All content is in place before any tag moves, so that a failed copy moves none.
    std::vector<v1::TagMove> moves;
    for (const records::ImageRelease& image : release.images()) {
      ASSIGN_OR_RETURN(const std::string digest, Place(image, built));
      for (const std::string& tag : image.tags()) {
        moves.emplace_back().set_tag(tag);
        moves.back().set_digest(digest);
      }
    }
    std::string hindrance;
    if (release.only_if_tip()) {
      ASSIGN_OR_RETURN(hindrance, WhyNotTip());
    }
    if (hindrance.empty()) RETURN_IF_ERROR(PushProvenance(moves));
    for (v1::TagMove& move : moves) {
      move.set_reason(hindrance);
      if (hindrance.empty()) {
        RETURN_IF_ERROR(registries_.CheckTag(move.tag()));
        RETURN_IF_ERROR(Annotate(Move(move), "cannot move " + move.tag()));
      }
      out_.tags.push_back(move);
    }
    for (const records::ImageRelease& ladder : release.ladders()) {
      if (const absl::Status status = TagBuildCache(ladder, built); !status.ok()) {
        LogWarning("run ", run_.id(), ": the cache ladder is incomplete: ", status.message());
      }
    }
    return loop_.Call([&](LoopContext& ctx) -> absl::Status {
      for (const std::string& cache : release.exported_caches()) {
        RETURN_IF_ERROR(ClaimTag(ctx.database, cache, RunId{run_.id()}, is_protected()));
      }
      return absl::OkStatus();
    });
  }

 private:
  bool is_protected() const { return TrustOf(run_.scope()) == Trust::kProtected; }

  void ListTags(const records::Release& release) {
    for (const records::ImageRelease& image : release.images()) {
      // A dry run copies nothing, so gives later jobs the source image, which is the same as its
      // copy would be.
      if (image.sources_size() == 1) out_.images[image.name()] = image.sources(0);
      for (const std::string& tag : image.tags()) {
        out_.tags.emplace_back().set_tag(tag);
        out_.tags.back().set_reason("this is a dry run");
      }
    }
  }

  // Puts an image in the repository of each of its tags, and returns its digest.
  absl::StatusOr<std::string> Place(const records::ImageRelease& image, const v1::Outcome& built) {
    std::vector<ImageReference> sources;
    for (const std::string& source : image.sources()) {
      ASSIGN_OR_RETURN(sources.emplace_back(), ImageReference::Parse(source));
    }
    if (sources.empty()) {
      const auto made = built.images().find(image.name());
      if (made == built.images().end()) {
        return absl::NotFoundError("the build made no image named " + image.name());
      }
      ASSIGN_OR_RETURN(sources.emplace_back(), ImageReference::Parse(made->second));
    }
    ASSIGN_OR_RETURN(ImageReference placed, ImageReference::Parse(image.tags(0)));
    RETURN_IF_ERROR(registries_.Do([&](registry::Client& client) -> absl::Status {
      placed.digest = sources.front().digest;
      if (sources.size() == 1) return Copy(client, sources.front(), placed);
      ASSIGN_OR_RETURN(placed.digest, client.Join(sources, placed));
      return absl::OkStatus();
    }));
    for (const std::string& tag : image.tags()) {
      ASSIGN_OR_RETURN(const ImageReference to, ImageReference::Parse(tag));
      RETURN_IF_ERROR(
          registries_.Do([&](registry::Client& client) { return Copy(client, placed, to); }));
    }
    if (!image.sources().empty()) {
      out_.images[image.name()] = absl::StrCat(placed.Repository(), "@", placed.digest);
    }
    return placed.digest;
  }

  // This comes before any tag moves, so that whoever follows a tag can verify its image at once.
  absl::Status PushProvenance(std::vector<v1::TagMove>& moves) {
    ProvenancePusher pusher(deps_.readers, signer_, registries_, locks_, stopped_,
                            {.ref = out_.order.job,
                             .repository = run_.repository(),
                             .mirrored = {out_.images.begin(), out_.images.end()}});
    for (v1::TagMove& move : moves) RETURN_IF_ERROR(pusher.Push(move));
    return absl::OkStatus();
  }

  static absl::Status Copy(registry::Client& client, const ImageReference& from,
                           const ImageReference& to) {
    return from.Repository() == to.Repository() ? absl::OkStatus() : client.Copy(from, to);
  }

  // Why `only_if_tip` keeps the tags from moving. Empty if the run's commit is what its ref names
  // now.
  absl::StatusOr<std::string> WhyNotTip() {
    const absl::StatusOr<v1::Repo> repo = deps_.readers.Get(ReadRepo, run_.repository());
    if (absl::IsNotFound(repo.status())) return "only_if_tip needs a registered repository";
    RETURN_IF_ERROR(repo.status());
    if (run_.dirty()) return "only_if_tip is set, and the run has uncommitted changes";
    const absl::StatusOr<Mirrors::Resolved> tip =
        RepoRemote(deps_.calls, deps_.mirrors, *repo, stopped_, RepoRemote::Tries::kSeveral)
            .Resolve(run_.ref());
    if (absl::IsNotFound(tip.status())) return absl::StrCat(run_.ref(), " is not on the remote");
    RETURN_IF_ERROR(tip.status());
    if (tip->commit == run_.commit()) return "";
    return absl::StrCat("the tip of ", tip->ref, " is ", tip->commit.substr(0, 12),
                        ", not this run's commit");
  }

  // Moves a tag, unless a newer run has claimed it, in which case `move` gets a reason. This run's
  // claim is stored before the tag moves, so that no crash or takeover can let an older run move it
  // back.
  absl::Status Move(v1::TagMove& move) {
    const RunId run{run_.id()};
    ASSIGN_OR_RETURN(const ImageReference tag, ImageReference::Parse(move.tag()));
    return locks_.With(move.tag(), stopped_, [&]() -> absl::Status {
      if (stopped_()) return absl::CancelledError("stopped");
      RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(const TagRecord last, ReadTag(ctx.database, move.tag()));
        if (last.is_protected && !is_protected()) {
          return absl::PermissionDeniedError("a protected run has just written it");
        }
        if (last.run <= run || last.is_protected != is_protected()) {
          return ClaimTag(ctx.database, move.tag(), run, is_protected());
        }
        move.set_reason(absl::StrCat("run ", Raw(last.run), ", which is newer, has taken it over"));
        return absl::OkStatus();
      }));
      if (!move.reason().empty()) return absl::OkStatus();
      RETURN_IF_ERROR(loop_.barrier().Wait(stopped_));
      RETURN_IF_ERROR(
          registries_.Do([&](registry::Client& client) { return client.Tag(tag, move.digest()); }));
      move.set_moved(true);
      return loop_.Call([&](LoopContext& ctx) { return MarkTagWritten(ctx.database, move.tag()); });
    });
  }

  // Points this run's cache ladder tags at the cache that the build exported, even if another run
  // did the build.
  absl::Status TagBuildCache(const records::ImageRelease& ladder, const v1::Outcome& built) {
    const auto exported = built.ladder_exports().find(ladder.name());
    if (exported == built.ladder_exports().end()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ImageReference cache, ImageReference::Parse(exported->second));
    ASSIGN_OR_RETURN(const ImageReference home, ImageReference::Parse(ladder.tags(0)));
    RETURN_IF_ERROR(
        registries_.Do([&](registry::Client& client) { return Copy(client, cache, home); }));
    for (const std::string& rung : ladder.tags()) {
      v1::TagMove move;
      move.set_tag(rung);
      move.set_digest(cache.digest);
      RETURN_IF_ERROR(Move(move));
    }
    return absl::OkStatus();
  }

  const PlanDeps& deps_;
  const Signer& signer_;
  Loop& loop_;
  KeyedLock& locks_;
  const v1::Run& run_;
  const std::function<bool()>& stopped_;
  Released& out_;
  Registries registries_;
};

// The registries that a release reads or writes, as "a.example and b.example".
std::string RegistriesOf(const records::Release& release) {
  std::set<std::string> hosts;
  for (const auto* images : {&release.images(), &release.ladders()}) {
    for (const records::ImageRelease& image : *images) {
      for (const auto* names : {&image.sources(), &image.tags()}) {
        for (const std::string& name : *names) {
          const absl::StatusOr<ImageReference> reference = ImageReference::Parse(name);
          if (reference.ok()) hosts.insert(reference->host.empty() ? "docker.io" : reference->host);
        }
      }
    }
  }
  return absl::StrJoin(hosts, " and ");
}

class TagStep final : public SendingStep {
 public:
  TagStep(const PlanDeps& deps, const Signer& signer, Loop& loop, KeyedLock& locks,
          const JobOrder& order)
      : deps_(deps), signer_(signer), loop_(loop), locks_(locks), order_(order) {}

  std::string Begin(StepContext& context) override {
    loaded_ = deps_.readers.Read([this](Database& database) { return Load(database); });
    if (!loaded_.ok() || job_.release().dry_run()) return "";
    registries_ = RegistriesOf(job_.release());
    Show(context, "its turn at " + registries_);
    return registries_;
  }

  void Run(StepContext& context) override {
    Show(context, registries_);
    context.Post([released = MoveTags(context)](LoopContext& ctx) {
      ctx.scheduler.OnReleased(released, ctx.now);
      return absl::OkStatus();
    });
  }

 private:
  absl::Status Load(Database& database) {
    ASSIGN_OR_RETURN(run_, ReadRun(database, order_.job.run));
    ASSIGN_OR_RETURN(job_, ReadJob(database, order_.job));
    if (job_.job().execution_id() != 0) {
      ASSIGN_OR_RETURN(built_, ReadExecution(database, ExecutionId{job_.job().execution_id()}));
    }
    return absl::OkStatus();
  }

  void Show(const StepContext& context, const std::string& awaited) const {
    if (registries_.empty()) return;
    context.ShowWait({order_},
                     absl::StrCat(ReleaseReason(job_), ": ", WaitingFor(awaited, absl::Now())));
  }

  Released MoveTags(StepContext& context);

  const PlanDeps& deps_;
  const Signer& signer_;
  Loop& loop_;
  KeyedLock& locks_;
  const JobOrder order_;
  absl::Status loaded_;
  records::RunRecord run_;
  records::JobRecord job_;
  records::ExecutionRecord built_;
  std::string registries_;
};

Released TagStep::MoveTags(StepContext& context) {
  Released out = {.order = order_};
  const absl::Duration timeout = FromProto(job_.release().timeout());
  context.SetTimeLimit(timeout);
  const std::function<bool()> stopped = [&context] { return context.ShouldStop(); };
  absl::Status status = loaded_;
  if (status.ok()) {
    status = TagMover(deps_, signer_, loop_, locks_, run_.run(), stopped, out)
                 .Run(job_.release(), built_.outcome());
  }
  if (absl::IsCancelled(status)) {
    out.outcome =
        Failure(v1::FAILURE_KIND_TIME_LIMIT,
                "copying images took more than the time limit of " + HumanDuration(timeout));
  } else if (!status.ok()) {
    out.outcome = Failure(v1::FAILURE_KIND_REGISTRY, std::string(status.message()));
  }
  return out;
}

}  // namespace

std::shared_ptr<SendingStep> ImageTagger::MakeStep(const JobOrder& order) {
  return std::make_shared<TagStep>(deps_, signer_, loop_, locks_, order);
}

}  // namespace buildml::server
