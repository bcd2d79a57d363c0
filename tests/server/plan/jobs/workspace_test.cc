#include "server/plan/jobs/workspace.h"

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// A repository whose submodules are its own earlier commits, and an admin's runs of it.
class Nested {
 public:
  Nested() { Ok(mirrors.Init()); }

  // Commits `count` submodules at the commit `inner`, and fetches that into the mirror.
  v1::Checkout Commit(int count, const v1::Checkout& inner = {}) {
    const std::string branch = absl::StrCat("refs/heads/b", ++commits_);
    std::string script = absl::StrCat("commit ", branch, "\ncommitter t <t> 0 +0000\ndata 0\n");
    std::string list;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&script, "M 160000 ", inner.commit(), " s", i, "\n");
      absl::StrAppend(&list, "[submodule \"s", i, "\"]\npath = s", i, "\nurl = ", remote.url, "\n");
    }
    absl::StrAppend(&script, "M 100644 inline .gitmodules\ndata ", list.size(), "\n", list);
    Ok(upstream.Git({"fast-import", "--quiet"}, {.input = script}));
    v1::Checkout checkout;
    checkout.set_mirror(remote.mirror);
    checkout.set_commit(Ok(mirrors.Resolve(remote, branch)).commit);
    return checkout;
  }

  // How many checkouts a job with submodules gets, the run's own included.
  absl::StatusOr<int> AddCheckouts(const v1::Checkout& source,
                                   const std::vector<pipeline::ExtraCheckout>& extras = {}) {
    v1::Run run;
    run.set_scope(kProtectedScope);
    records::RunPlan plan;
    plan.set_by_admin(true);
    plan.set_origin_url(remote.url);
    *plan.mutable_source() = source;
    pipeline::Job job;
    job.submodules = true;
    job.checkouts = extras;
    const PlanDeps deps = {.readers = readers, .mirrors = mirrors, .calls = remote_calls};
    PlanningCalls calls(remote_calls, run);
    RunPins pins(Pins(), calls);
    Workspaces workspaces(deps, run, plan, pins);
    v1::JobSpec spec;
    RETURN_IF_ERROR(
        calls.RunToEnd([&] { return workspaces.AddCheckouts(job, spec).status(); }, nullptr));
    return spec.checkouts_size();
  }

  const TempDir folder = Ok(TempDir::Create());
  const std::unique_ptr<Database> database = Ok(OpenMigrated(folder.path()));
  Readers readers{folder.path() / kDatabaseFile};
  const git::Repository upstream = Ok(git::Repository::OpenMirror(folder.path() / "remote"));
  const Mirrors::Remote remote = Mirrors::Remote::OfUrl(upstream.git_dir().string());
  Mirrors mirrors{folder.path() / "mirrors"};
  RemoteCalls remote_calls{RetryPolicy()};

 private:
  int commits_ = 0;
};

TEST_CASE_METHOD(Nested, "a job has at most 1000 submodules and checkouts") {
  const v1::Checkout leaf = Commit(0);
  const v1::Checkout full = Commit(999, leaf);
  CHECK(Ok(AddCheckouts(full)) == 1000);
  CHECK_THAT(ErrorOf(AddCheckouts(Commit(1000, leaf))), Has("1000 submodules and checkouts"));
  CHECK_THAT(ErrorOf(AddCheckouts(full, {{"extra", remote.url, leaf.commit(), "extra"}})),
             Has("checkout extra: a job may have 1000"));
}

TEST_CASE_METHOD(Nested, "submodules nest eight deep") {
  v1::Checkout top = Commit(0);
  for (int depth = 0; depth < 8; ++depth) top = Commit(1, top);
  CHECK(Ok(AddCheckouts(top)) == 9);
  CHECK_THAT(ErrorOf(AddCheckouts(Commit(1, top))), Has("nested too deeply"));
}

TEST_CASE_METHOD(Nested, "the server reads a bake file's content from LFS, and never its pointer") {
  const std::string oid = Sha256Hex("target");
  const std::string pointer =
      absl::StrCat("version https://git-lfs.github.com/spec/v1\noid sha256:", oid, "\nsize 6\n");
  Ok(upstream.Git(
      {"fast-import", "--quiet"},
      {.input = absl::StrCat("commit refs/heads/lfs\ncommitter t <t> 0 +0000\ndata 0\n",
                             "M 100644 inline bake.hcl\ndata ", pointer.size(), "\n", pointer)}));
  v1::Run run;
  run.set_scope(kProtectedScope);
  records::RunPlan plan;
  plan.set_by_admin(true);
  plan.set_origin_url(remote.url);
  plan.mutable_source()->set_mirror(remote.mirror);
  plan.mutable_source()->set_commit(Ok(mirrors.Resolve(remote, "lfs")).commit);
  const PlanDeps deps = {.readers = readers, .mirrors = mirrors, .calls = remote_calls};
  PlanningCalls calls(remote_calls, run);
  RunPins pins(Pins(), calls);
  Workspaces workspaces(deps, run, plan, pins);
  const auto read = [&]() -> absl::StatusOr<std::string> {
    calls.EndBatch();
    absl::StatusOr<std::string> text;
    RETURN_IF_ERROR(calls.RunToEnd(
        [&] { return (text = workspaces.ReadFile({}, "bake.hcl", false)).status(); }, nullptr));
    return text;
  };

  CHECK_THAT(ErrorOf(read()), Has("Git LFS file bake.hcl"));
  testing::PutFile(git::LfsObjectPath(upstream.git_dir(), oid), "target");
  CHECK(Ok(read()) == "target");
  CHECK_THAT(ErrorOf(upstream.ReadFile(plan.source().commit(), "bake.hcl", KiB(1))),
             Has("bake.hcl is in Git LFS"));
}

TEST_CASE_METHOD(Nested, "the lists of files are bounded, all together and in each selection") {
  const v1::Checkout leaf = Commit(0);
  v1::Checkout wide = Commit(5, leaf);
  const v1::Checkout wider = Commit(6, leaf);
  // Enough for either list, at about 130 bytes an entry, and not for two.
  Trees trees(mirrors, KiB(1));
  CHECK(Ok(trees.Submodules(wide)).size() == 5);
  CHECK_THAT(ErrorOf(trees.Submodules(wider)), Has("too many files"));
  trees.Forget();
  CHECK(Ok(trees.Submodules(wider)).size() == 6);

  trees.Forget();
  wide.set_filtered(true);
  const PathFilter all = Ok(PathFilter::Parse(std::vector<std::string>{"**"}));
  CHECK(Ok(trees.Select({wide}, all)).size() == 6);
  CHECK_THAT(ErrorOf(trees.Select({wide, wide}, all)), Has("too many files"));
}

}  // namespace
}  // namespace buildml::server
