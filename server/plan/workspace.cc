#include "server/plan/workspace.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "server/plan/permission.h"
#include "server/store/repos.h"

namespace buildml::server {
namespace {

constexpr size_t kMostCheckouts = 1000;
constexpr int kDeepestSubmodule = 8;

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

absl::Status CheckRoomForOneMore(const std::vector<v1::Checkout>& checkouts) {
  if (checkouts.size() < kMostCheckouts) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a job may have ", kMostCheckouts, " submodules and checkouts in all"));
}

CheckoutRights RightsOf(const v1::Run& run, const records::RunPlan& plan) {
  if (TrustOf(run.scope()) == Trust::kFork) return CheckoutRights::kNone;
  return IsAdminsRun(run, plan) ? CheckoutRights::kAll : CheckoutRights::kListed;
}

}  // namespace

Workspaces::Workspaces(const PlanTools& tools, const v1::Run& run, const records::RunPlan& plan,
                       Pinboard& pins)
    : tools_(tools),
      plan_(plan),
      repository_(run.repository()),
      rights_(RightsOf(run, plan)),
      pins_(pins),
      trees_(tools.mirrors) {}

absl::StatusOr<std::string> Workspaces::Lay(const pipeline::Job& job, v1::JobSpec& spec) {
  std::vector<v1::Checkout> checkouts;
  std::string digest;
  if (!job.sources) {
    ASSIGN_OR_RETURN(checkouts.emplace_back(), WholeSource());
    if (job.submodules) {
      RETURN_IF_ERROR(AddSubmodules(plan_.source(), plan_.origin_url(), nullptr, 0, checkouts));
    }
  } else if (!job.sources->empty()) {
    ASSIGN_OR_RETURN(const Selection* const selection, Select(*job.sources, job.submodules));
    RETURN_IF_ERROR(CheckMatched(*job.sources, job.source_locations, selection->unmatched));
    checkouts = selection->checkouts;
    digest = selection->digest;
    spec.mutable_sources()->Assign(job.sources->begin(), job.sources->end());
  }
  for (const pipeline::ExtraCheckout& extra : job.checkouts) {
    RETURN_IF_ERROR(Annotate(AddExtra(extra, job.submodules, checkouts), "checkout " + extra.name));
  }
  spec.mutable_checkouts()->Assign(checkouts.begin(), checkouts.end());
  return digest;
}

absl::Status Workspaces::CheckSources(const pipeline::Job& job) {
  if (!job.sources || job.sources->empty() || job.submodules) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Selection* const selection, Select(*job.sources, false));
  return CheckMatched(*job.sources, job.source_locations, selection->unmatched);
}

absl::StatusOr<std::string> Workspaces::ReadFile(const v1::JobSpec& spec, const std::string& path,
                                                 bool in_workspace) const {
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
  ASSIGN_OR_RETURN(const git::Repository repository, tools_.mirrors.Open(checkout.mirror()));
  return repository.ReadFile(FilesCommit(checkout), path.substr(WorkspacePath(checkout, "").size()),
                             tools_.settings.limits.file_size);
}

absl::StatusOr<std::string> Workspaces::HashFiles(const std::vector<std::string>& patterns) {
  ASSIGN_OR_RETURN(const Selection* const selection, Select(patterns, false));
  if (const std::optional<size_t> at = selection->unmatched) {
    return absl::InvalidArgumentError(
        absl::StrCat("hashFiles: \"", patterns[*at], "\" matches no file that git has"));
  }
  return selection->digest;
}

// Finding a commit's tags walks its history, which a run whose jobs all have `sources` is spared.
absl::StatusOr<v1::Checkout> Workspaces::WholeSource() {
  v1::Checkout source = plan_.source();
  if (!plan_.tags_in_mirror()) return source;
  const auto with_tags = [&]() -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(tools_.mirrors.AddTags(source));
    return source.SerializeAsString();
  };
  ASSIGN_OR_RETURN(const std::string pinned, pins_.Pin("source with tags", with_tags));
  if (!source.ParseFromString(pinned)) return absl::DataLossError("the run's tags are damaged");
  return source;
}

absl::StatusOr<const Workspaces::Selection*> Workspaces::Select(
    const std::vector<std::string>& patterns, bool submodules) {
  const std::pair key(patterns, submodules);
  if (const auto known = selections_.find(key); known != selections_.end()) return &known->second;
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
  return &selections_.emplace(key, std::move(selection)).first->second;
}

// With a filter, leaves out the submodules of which it selects nothing.
absl::Status Workspaces::AddSubmodules(const v1::Checkout& parent, const std::string& parent_url,
                                       const PathFilter* filter, int depth,
                                       std::vector<v1::Checkout>& out) {
  ASSIGN_OR_RETURN(const std::vector<Submodule> submodules, trees_.Submodules(parent));
  for (const Submodule& submodule : submodules) {
    v1::Checkout checkout;
    const std::string path = WorkspacePath(parent, submodule.path);
    if (filter != nullptr && !MaySelectUnder(*filter, path)) continue;
    const auto add = [&]() -> absl::Status {
      if (submodule.url.empty()) return absl::NotFoundError(".gitmodules gives no URL for it");
      if (depth == kDeepestSubmodule || !IsContainedPath(path) || !IsUtf8(path)) {
        return absl::InvalidArgumentError("its path is malformed or nested too deeply");
      }
      RETURN_IF_ERROR(CheckRoomForOneMore(out));
      const std::string url = ResolveUrl(parent_url, submodule.url);
      RETURN_IF_ERROR(CheckUrl(url));
      ASSIGN_OR_RETURN(const Mirrors::Remote remote, RemoteFor(url, parent_url));
      const auto obtain = [&]() -> absl::StatusOr<std::string> {
        RETURN_IF_ERROR(tools_.mirrors.Obtain(remote, submodule.commit));
        return submodule.commit;
      };
      ASSIGN_OR_RETURN(
          *checkout.mutable_commit(),
          pins_.Pin(absl::StrCat("commit ", remote.mirror, " ", submodule.commit), obtain));
      checkout.set_mirror(remote.mirror);
      checkout.set_path(path);
      checkout.set_filtered(filter != nullptr);
      out.push_back(checkout);
      return AddSubmodules(checkout, remote.url, filter, depth + 1, out);
    };
    RETURN_IF_ERROR(Annotate(add(), "submodule " + Printable(path)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Mirrors::Remote> Workspaces::RemoteFor(const std::string& wanted,
                                                      const std::string& named_by) {
  if (NamesUrl(wanted) && IsLocalUrl(wanted) && !IsLocalUrl(named_by)) {
    return absl::PermissionDeniedError(
        absl::StrCat(wanted, " is a folder on the server, which a remote repository may not read"));
  }
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> registered, tools_.readers.Get(ListRepos, "", -1));
  return RemoteToCheckOut(registered, repository_, rights_, wanted);
}

absl::Status Workspaces::AddExtra(const pipeline::ExtraCheckout& extra, bool submodules,
                                  std::vector<v1::Checkout>& out) {
  RETURN_IF_ERROR(CheckRoomForOneMore(out));
  ASSIGN_OR_RETURN(const Mirrors::Remote remote, RemoteFor(extra.repo, plan_.origin_url()));
  const auto resolve = [&]() -> absl::StatusOr<std::string> {
    if (git::IsObjectId(extra.ref)) {
      RETURN_IF_ERROR(tools_.mirrors.Obtain(remote, extra.ref));
      return extra.ref;
    }
    ASSIGN_OR_RETURN(const Mirrors::Resolved found, tools_.mirrors.Resolve(remote, extra.ref));
    return found.commit;
  };
  v1::Checkout checkout;
  checkout.set_mirror(remote.mirror);
  checkout.set_path(extra.path);
  ASSIGN_OR_RETURN(*checkout.mutable_commit(),
                   pins_.Pin(absl::StrCat("commit ", remote.mirror, " ", extra.ref), resolve));
  out.push_back(checkout);
  return submodules ? AddSubmodules(checkout, remote.url, nullptr, 0, out) : absl::OkStatus();
}

}  // namespace buildml::server
