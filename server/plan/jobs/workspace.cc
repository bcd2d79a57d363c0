#include "server/plan/jobs/workspace.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/footprint/run_memory.h"
#include "server/remotes/git_calls.h"
#include "server/storage/git/describe.h"

namespace buildml::server {
namespace {

constexpr size_t kMostCheckouts = 1000;
constexpr int kDeepestSubmodule = 8;
// Each cell of a matrix may have patterns of its own.
constexpr size_t kMostSelections = 256;
// Each job's key and order hold every tag of its checkouts.
constexpr absl::Duration kTimePerTag = absl::Microseconds(10);

Bytes RoomForTrees(const PlanDeps& deps) {
  if (deps.memory == nullptr) return Trees::kMostRoom;
  return std::clamp(Bytes(deps.memory->budget().count() / 4), MiB(128), Trees::kMostRoom);
}

bool MaySelectUnder(const PathFilter& filter, const std::string& folder) {
  return absl::c_any_of(filter.patterns(), [&folder](const PathPattern& pattern) {
    return !pattern.excludes() && pattern.MayMatchUnder(folder);
  });
}

absl::Status CheckMatched(const std::vector<std::string>& sources,
                          const std::vector<std::string>& locations,
                          std::optional<size_t> unmatched) {
  if (!unmatched) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(locations.at(*unmatched), ": sources: \"",
                                                 sources.at(*unmatched),
                                                 "\" matches no file that git has"));
}

WorkLabel LabelOfSources(const pipeline::Job& job) {
  if (job.source_locations.empty()) return WorkLabel({.activity = "finding its source"});
  return WorkLabel({.file = job.source_locations.front()});
}

absl::Status CheckRoomForOneMore(const std::vector<v1::Checkout>& checkouts) {
  if (checkouts.size() < kMostCheckouts) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a job may have ", kMostCheckouts, " submodules and checkouts in all"));
}

std::string OriginKey(const v1::Checkout& checkout) {
  return absl::StrCat(checkout.mirror(), " ", FilesCommit(checkout), " ", checkout.path());
}

// The pin that says that the run has fetched a mirror's branches and tags.
std::string FetchedPin(const Mirrors::Remote& remote) { return "fetched " + remote.mirror; }

constexpr char kFetched[] = "done";

// The answer is kFetched.
RemoteCall UpdateCall(Mirrors& mirrors, const Mirrors::Remote& remote) {
  return GitCall(remote, "update",
                 [&mirrors](const Mirrors::Remote& from) -> absl::StatusOr<std::string> {
                   RETURN_IF_ERROR(mirrors.Update(from));
                   return kFetched;
                 });
}

// The answer is the commit that `ref` stands for.
RemoteCall ResolveCall(Mirrors& mirrors, const Mirrors::Remote& remote, const std::string& ref) {
  return GitCall(remote, "resolve " + ref,
                 [&mirrors, ref](const Mirrors::Remote& from) -> absl::StatusOr<std::string> {
                   ASSIGN_OR_RETURN(const Mirrors::Resolved found, mirrors.Resolve(from, ref));
                   return found.commit;
                 });
}

// The answer is `commit`.
RemoteCall ObtainCall(Mirrors& mirrors, const Mirrors::Remote& remote, const std::string& commit) {
  return GitCall(remote, "obtain " + commit,
                 [&mirrors, commit](const Mirrors::Remote& from) -> absl::StatusOr<std::string> {
                   RETURN_IF_ERROR(mirrors.Obtain(from, commit));
                   return commit;
                 });
}

}  // namespace

Workspaces::Workspaces(const PlanDeps& deps, const v1::Run& run, const records::RunPlan& plan,
                       RunPins& pins)
    : deps_(deps),
      plan_(plan),
      pins_(pins),
      remotes_(deps, run, plan),
      trees_(deps.mirrors, RoomForTrees(deps)) {
  Remember({.checkout = plan.source(),
            .repository = {.is_own = true},
            .was_sent = !plan.tags_in_mirror()});
}

absl::StatusOr<std::string> Workspaces::AddCheckouts(const pipeline::Job& job, v1::JobSpec& spec) {
  const WorkLabel label = LabelOfSources(job);
  std::vector<v1::Checkout> checkouts;
  std::string digest;
  SideBySide fetches;
  if (!job.sources) {
    ASSIGN_OR_RETURN(checkouts.emplace_back(), WholeSource());
    if (job.submodules) {
      RETURN_IF_ERROR(
          fetches.Add(AddSubmodules(plan_.source(), plan_.origin_url(), nullptr, 0, checkouts)));
    }
  } else if (!job.sources->empty()) {
    ASSIGN_OR_RETURN(const Selection* const selection, Select(*job.sources, job.submodules));
    RETURN_IF_ERROR(CheckMatched(*job.sources, job.source_locations, selection->unmatched));
    checkouts = selection->checkouts;
    digest = selection->digest;
    spec.mutable_sources()->Assign(job.sources->begin(), job.sources->end());
  }
  for (const pipeline::ExtraCheckout& extra : job.checkouts) {
    WorkBudget::Checkpoint();
    const absl::Status status = AddExtra(extra, job.submodules, checkouts);
    RETURN_IF_ERROR(fetches.Add(Annotate(status, "checkout " + extra.name)));
  }
  RETURN_IF_ERROR(fetches.status());
  for (v1::Checkout& checkout : checkouts) {
    WorkBudget::Checkpoint();
    const absl::Status status =
        DescribeFiles(job.sources.value_or(std::vector<std::string>()), checkout);
    RETURN_IF_ERROR(
        fetches.Add(checkout.path().empty() ? status : Annotate(status, checkout.path())));
  }
  RETURN_IF_ERROR(fetches.status());
  spec.mutable_checkouts()->Assign(checkouts.begin(), checkouts.end());
  return digest;
}

absl::Status Workspaces::CheckSources(const pipeline::Job& job) {
  if (!job.sources || job.sources->empty() || job.submodules) return absl::OkStatus();
  const WorkLabel label = LabelOfSources(job);
  ASSIGN_OR_RETURN(const Selection* const selection, Select(*job.sources, false));
  return CheckMatched(*job.sources, job.source_locations, selection->unmatched);
}

absl::StatusOr<std::string> Workspaces::ReadFile(const v1::JobSpec& spec, const std::string& path,
                                                 bool in_workspace) {
  // A checkout comes after those that it lies in, so the last that holds the path is the nearest.
  const v1::Checkout* holder = nullptr;
  for (const v1::Checkout& checkout : spec.checkouts()) {
    if (path.starts_with(WorkspacePath(checkout, ""))) holder = &checkout;
  }
  ASSIGN_OR_RETURN(const PathFilter sources, PathFilter::Parse(spec.sources()));
  if (in_workspace && (holder == nullptr || (holder->filtered() && !sources.Selects(path)))) {
    return absl::NotFoundError(absl::StrCat(path, " is not among the job's \"sources\""));
  }
  const v1::Checkout& checkout = holder == nullptr ? plan_.source() : *holder;
  return CheckoutFiles(deps_.mirrors, pins_.calls(), remotes_, trees_)
      .Read(OriginOf(checkout), path.substr(WorkspacePath(checkout, "").size()),
            deps_.settings.limits.file_size);
}

absl::StatusOr<std::string> Workspaces::HashFiles(const std::vector<std::string>& patterns) {
  ASSIGN_OR_RETURN(const Selection* const selection, Select(patterns, false));
  if (const std::optional<size_t> at = selection->unmatched) {
    return absl::InvalidArgumentError(
        absl::StrCat("hashFiles: \"", patterns[*at], "\" matches no file that git has"));
  }
  return selection->digest;
}

absl::StatusOr<std::string> Workspaces::Describe() {
  return pins_.Pin("git.describe", [this]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const v1::Checkout source, WholeSource());
    absl::StatusOr<std::string> name = DescribeCheckout(deps_.mirrors, source);
    if (!name.ok()) return Annotate(name.status(), "git.describe");
    return name;
  });
}

// The checkout of the run's whole source, with its tags. The tags are found only here, since that
// walks the commit's history, and a run whose jobs all have `sources` never needs them.
absl::StatusOr<v1::Checkout> Workspaces::WholeSource() {
  v1::Checkout source = plan_.source();
  WorkBudget::Allow(kTimePerTag * source.tags_size());
  if (!plan_.tags_in_mirror()) return source;
  const auto with_tags = [&]() -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(deps_.mirrors.AddTags(source));
    return source.SerializeAsString();
  };
  ASSIGN_OR_RETURN(const std::string pinned, pins_.Pin("source with tags", with_tags));
  if (!source.ParseFromString(pinned)) return absl::DataLossError("the run's tags are damaged");
  WorkBudget::Allow(kTimePerTag * source.tags_size());
  return source;
}

absl::StatusOr<const Workspaces::Selection*> Workspaces::Select(
    const std::vector<std::string>& patterns, bool submodules) {
  const std::pair key(patterns, submodules);
  if (const auto known = selections_.find(key); known != selections_.end()) return &known->second;
  const WorkLabel label({.activity = "matching patterns with the source's files"});
  ASSIGN_OR_RETURN(const PathFilter filter, PathFilter::Parse(patterns));
  v1::Checkout top = plan_.source();
  top.set_filtered(true);
  top.clear_tags();
  Selection selection = {.checkouts = {top}};
  if (submodules) {
    RETURN_IF_ERROR(AddSubmodules(top, plan_.origin_url(), &filter, 0, selection.checkouts));
  }
  ASSIGN_OR_RETURN(const auto files, trees_.Select(selection.checkouts, filter));
  Sha256 hash;
  for (const auto& [path, entry] : files) {
    hash.UpdateField(path);
    hash.Update(entry->mode);
    hash.Update(entry->id);
  }
  selection.digest = hash.Finish();
  for (size_t at = 0; at < patterns.size() && !selection.unmatched; ++at) {
    const PathPattern& pattern = filter.patterns()[at];
    const auto matches = [&pattern](const auto& file) { return pattern.Matches(file.first); };
    if (!pattern.excludes() && !absl::c_any_of(files, matches)) selection.unmatched = at;
  }
  if (selections_.size() >= kMostSelections) selections_.clear();
  return &selections_.emplace(key, std::move(selection)).first->second;
}

// Appends the checkouts of `parent`'s submodules to `out`, recursively. With a filter, leaves out
// the submodules in which it can select nothing.
absl::Status Workspaces::AddSubmodules(const v1::Checkout& parent, const std::string& parent_url,
                                       const PathFilter* filter, int depth,
                                       std::vector<v1::Checkout>& out) {
  ASSIGN_OR_RETURN(std::vector<Submodule> submodules, trees_.Submodules(parent));
  std::erase_if(submodules, [&](const Submodule& submodule) {
    return (submodule.is_skipped && FindSent(parent, submodule) == nullptr) ||
           (filter != nullptr && !MaySelectUnder(*filter, WorkspacePath(parent, submodule.path)));
  });
  const auto remote_of = [&](const Submodule& submodule) -> absl::StatusOr<Mirrors::Remote> {
    if (submodule.url.empty()) return absl::NotFoundError(".gitmodules gives no URL for it");
    const std::string url = ResolveUrl(parent_url, submodule.url);
    RETURN_IF_ERROR(CheckUrl(url));
    return remotes_.RemoteOf({url, parent_url});
  };
  SideBySide fetches;
  for (const Submodule& submodule : submodules) {
    const std::string path = WorkspacePath(parent, submodule.path);
    const auto add = [&]() -> absl::Status {
      if (depth == kDeepestSubmodule || !IsContainedPath(path) || !IsUtf8(path)) {
        return absl::InvalidArgumentError("its path is malformed or nested too deeply");
      }
      RETURN_IF_ERROR(CheckRoomForOneMore(out));
      const v1::Checkout* const sent = FindSent(parent, submodule);
      v1::Checkout checkout = sent != nullptr ? *sent : v1::Checkout();
      checkout.set_filtered(filter != nullptr);
      if (checkout.filtered()) checkout.clear_tags();
      const NamedRepository named = {ResolveUrl(parent_url, submodule.url), parent_url};
      std::string url = named.name;
      if (sent == nullptr) {
        ASSIGN_OR_RETURN(const Mirrors::Remote remote, remote_of(submodule));
        checkout.set_mirror(remote.mirror);
        checkout.set_path(path);
        checkout.set_commit(submodule.commit);
        if (absl::Status obtained = Obtain(remote, checkout); !obtained.ok()) {
          // A submodule that is yet to be fetched counts towards kMostCheckouts all the same.
          out.emplace_back();
          return obtained;
        }
        url = remote.url;
      }
      Remember({checkout, named, sent != nullptr});
      out.push_back(checkout);
      return AddSubmodules(checkout, url, filter, depth + 1, out);
    };
    RETURN_IF_ERROR(fetches.Add(Annotate(add(), "submodule " + Printable(path))));
  }
  return fetches.status();
}

const v1::Checkout* Workspaces::FindSent(const v1::Checkout& parent,
                                         const Submodule& submodule) const {
  const std::string path = WorkspacePath(parent, submodule.path);
  for (const v1::Checkout& sent : plan_.sent_submodules()) {
    if (sent.path() == path && sent.commit() == submodule.commit) return &sent;
  }
  return nullptr;
}

absl::Status Workspaces::AddExtra(const pipeline::ExtraCheckout& extra, bool submodules,
                                  std::vector<v1::Checkout>& out) {
  RETURN_IF_ERROR(CheckRoomForOneMore(out));
  const NamedRepository named = {extra.repo, plan_.origin_url()};
  ASSIGN_OR_RETURN(const Mirrors::Remote remote, remotes_.RemoteOf(named));
  const auto resolve = [&]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(std::string commit,
                     pins_.calls().Ask(ResolveCall(deps_.mirrors, remote, extra.ref)));
    pins_.Set(FetchedPin(remote), kFetched);
    return commit;
  };
  v1::Checkout checkout;
  checkout.set_mirror(remote.mirror);
  checkout.set_path(extra.path);
  ASSIGN_OR_RETURN(*checkout.mutable_commit(),
                   pins_.Pin(absl::StrCat("commit ", remote.mirror, " ", extra.ref), resolve));
  RETURN_IF_ERROR(Obtain(remote, checkout));
  Remember({checkout, named});
  out.push_back(checkout);
  return submodules ? AddSubmodules(checkout, remote.url, nullptr, 0, out) : absl::OkStatus();
}

absl::Status Workspaces::Obtain(const Mirrors::Remote& remote, v1::Checkout& checkout) {
  const std::string what = absl::StrCat(remote.mirror, " ", checkout.commit());
  if (!checkout.filtered()) {
    // Fetches once per run even if the mirror has the commit, since it may have been tagged since
    // the last fetch.
    const auto fetch = [&] { return pins_.calls().Ask(UpdateCall(deps_.mirrors, remote)); };
    RETURN_IF_ERROR(pins_.Pin(FetchedPin(remote), fetch).status());
  }
  const auto obtain = [&]() -> absl::StatusOr<std::string> {
    if (deps_.mirrors.Keep(remote.mirror, {checkout.commit()}).ok()) return checkout.commit();
    return pins_.calls().Ask(ObtainCall(deps_.mirrors, remote, checkout.commit()));
  };
  RETURN_IF_ERROR(pins_.Pin("commit " + what, obtain).status());
  if (checkout.filtered()) return absl::OkStatus();
  const auto find_tags = [&]() -> absl::StatusOr<v1::Checkout> {
    v1::Checkout tagged = checkout;
    RETURN_IF_ERROR(deps_.mirrors.AddTags(tagged));
    tagged.clear_path();
    return tagged;
  };
  RETURN_IF_ERROR(MergePinned("tags " + what, find_tags, checkout));
  WorkBudget::Allow(kTimePerTag * checkout.tags_size());
  return absl::OkStatus();
}

absl::Status Workspaces::DescribeFiles(const std::vector<std::string>& patterns,
                                       v1::Checkout& checkout) {
  const CheckoutOrigin& origin = OriginOf(checkout);
  Sha256 name;
  name.UpdateField(origin.repository.name);
  name.UpdateField(origin.checkout.verbatim_tree());
  if (checkout.filtered()) {
    name.UpdateField(checkout.path());
    for (const std::string& pattern : patterns) name.UpdateField(pattern);
  }
  const auto describe = [&]() -> absl::StatusOr<v1::Checkout> {
    ASSIGN_OR_RETURN(const PathFilter filter, PathFilter::Parse(patterns));
    return CheckoutFiles(deps_.mirrors, pins_.calls(), remotes_, trees_)
        .Describe(origin, checkout.filtered() ? &filter : nullptr);
  };
  checkout.clear_verbatim_tree();
  return MergePinned(
      absl::StrCat("files ", checkout.mirror(), " ", FilesCommit(checkout), " ", name.Finish()),
      describe, checkout);
}

absl::Status Workspaces::MergePinned(const std::string& name,
                                     const std::function<absl::StatusOr<v1::Checkout>()>& describe,
                                     v1::Checkout& checkout) {
  const auto resolve = [&describe]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const v1::Checkout described, describe());
    return described.SerializeAsString();
  };
  ASSIGN_OR_RETURN(const std::string pinned, pins_.Pin(name, resolve));
  if (checkout.MergeFromString(pinned)) return absl::OkStatus();
  return absl::DataLossError("the run's record of its source is damaged");
}

void Workspaces::Remember(CheckoutOrigin origin) {
  origin.checkout.clear_tags();
  const std::string key = OriginKey(origin.checkout);
  origins_.try_emplace(key, std::move(origin));
}

const CheckoutOrigin& Workspaces::OriginOf(const v1::Checkout& checkout) const {
  return origins_.at(OriginKey(checkout));
}

}  // namespace buildml::server
