// Retention of files and history, on the real scheduler and store.

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/maintenance/mirror_retention.h"
#include "server/provenance/builds.h"
#include "server/storage/db/audit.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/commit_statuses.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/tags.h"
#include "server/storage/db/upkeep.h"
#include "tests/bench/year/site.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Ok;

constexpr absl::Duration kDay = absl::Hours(24);

struct Years {
  Years() { Ok(site.Restart()); }

  int64_t PruneAfter(int days) {
    site.now += days * kDay;
    return Ok(site.Prune()).runs;
  }
  int64_t Int(const std::string& sql) {
    return Ok(site.readers().Get([&sql](Database& database) { return database.Int(sql); }));
  }
  int64_t Rows(const std::string& table) { return Int("SELECT count(*) FROM " + table); }
  absl::Status Find(RunId id) { return site.readers().Get(ReadRun, id).status(); }
  bool Has(const std::string& content) { return site.blobs().IsOnDisk(Sha256Hex(content)); }
  void Register() {
    v1::Repo repo;
    repo.set_name("kernels");
    Ok(site.Write([&repo](Database& database) { return SaveRepo(database, repo); }));
  }

  // The statements of the builds of a file, as they would be signed.
  std::vector<std::string> Provenance(const std::string& content) {
    const std::string digest = Sha256Hex(content);
    std::vector<std::string> statements;
    for (BuildsWanted wanted = {.most = 1};;) {
      const std::vector<BuildRef> page = Ok(site.readers().Get(BuildsOfDigest, digest, wanted));
      if (page.empty()) break;
      const BuildRef& build = page.front();
      wanted.after = build.position;
      const provenance::Statement statement = Ok(site.readers().Get(ReadStatement, build));
      if (statement.HasSubject(digest)) statements.push_back(provenance::Encode(statement));
    }
    return statements;
  }

  TempDir folder = Ok(TempDir::Create());
  SimulatedSite site{folder.path(), {}, false};
};

SketchedRun OneJob(const std::string& makes) {
  return {.jobs = {{.name = "build", .makes = makes, .cached = true}}};
}

// A toolchain, a library that is built with it, and a wheel that is built from that.
SketchedRun Chain(const std::string& library, const std::string& wheel) {
  return {.jobs = {{.name = "toolchain", .makes = "toolchain", .cached = true},
                   {.name = "library", .needs = {0}, .makes = library, .cached = true},
                   {.name = "wheel", .needs = {1}, .makes = wheel, .cached = true}}};
}

TEST_CASE_METHOD(Years, "a file stays while the database's copy in the bucket may name it") {
  Ok(site.Build(OneJob("wheel")));
  site.now += 365 * kDay;
  site.barrier().Enable([] {});
  site.barrier().Close();
  CHECK(absl::IsUnavailable(site.Prune().status()));
  CHECK(Rows("execution_files") == 0);
  CHECK(Has("wheel"));
}

TEST_CASE_METHOD(Years, "a run goes after 90 days, and leaves no row and no number to reuse") {
  SketchedRun large = {.ref = "refs/pull/1/head"};
  for (int cell = 0; cell < 100; ++cell) {
    large.jobs.push_back({.name = absl::StrCat("build", cell), .makes = absl::StrCat(cell)});
    large.pins[absl::StrCat(cell)] = "pinned";
  }
  const RunId id = Ok(site.Build(large));
  Ok(site.Retry(id, large, 3));
  CHECK(PruneAfter(90) == 0);
  site.now += kDay;

  // A deletion that is cut short by a restart shows no half of a run, and is finished later.
  int steps = 0;
  const auto after_one_step = [&steps] { return ++steps > 1; };
  CHECK_FALSE(Ok(site.Prune(after_one_step)).finished);
  CHECK(Rows("jobs") > 0);
  Ok(site.Restart());
  CHECK(ErrorOf(Find(id)) == "run 1 was deleted by retention");
  CHECK(Ok(site.readers().Get(ListRuns, v1::ListRunsRequest(), RunId{9}, 9)).empty());
  CHECK(ErrorOf(Find(RunId{2})) == "there is no run 2");
  PruneAfter(8);

  const std::set<std::string> lasting = {"agents", "database_version", "retention_state",
                                         "run_numbers"};
  for (const std::string& table : Ok(site.readers().Get([](Database& database) {
         return database.Texts("SELECT name FROM sqlite_schema WHERE type = 'table'");
       }))) {
    INFO(table);
    if (!lasting.contains(table)) CHECK(Rows(table) == 0);
  }
  Ok(site.Restart());
  const RunId next = Ok(site.Build(OneJob("next")));
  CHECK(Raw(next) == 2);
  CHECK(Ok(site.readers().Get(ReadRun, next)).run().number() == 2);
  CHECK(Int("SELECT id FROM executions") == 102);
}

TEST_CASE_METHOD(Years, "a published file's provenance outlasts every run behind it") {
  Ok(site.Build(Chain("old library", "old wheel")));
  Ok(site.Build(Chain("library", "unpublished")));
  SketchedRun release = Chain("library", "wheel");
  release.jobs.push_back({.name = "publish", .needs = {2}, .publishes = true});
  site.now += 20 * kDay;
  const RunId id = Ok(site.Build(release));
  std::map<std::string, std::vector<std::string>> before;
  for (const char* file : {"toolchain", "library", "wheel"}) {
    before[file] = Provenance(file);
    REQUIRE(before[file].size() == 1);
  }

  // The runs that built the release's inputs go first.
  CHECK(PruneAfter(75) == 2);
  CHECK(Ok(site.readers().Get(ReadJob, JobRef{id, 0})).job().attempts_size() == 1);
  for (const auto& [file, statements] : before) CHECK(Provenance(file) == statements);
  CHECK(PruneAfter(30) == 1);
  for (const auto& [file, statements] : before) CHECK(Provenance(file) == statements);
  for (const char* file : {"old library", "old wheel", "unpublished"}) {
    CHECK(Provenance(file).empty());
  }
  CHECK(Rows("executions") == 0);
  CHECK(Ok(site.readers().Get(FindDatabaseFaults)).empty());
}

TEST_CASE_METHOD(Years, "what a release published before its retry keeps its provenance") {
  SketchedRun release = OneJob("first");
  release.jobs.push_back({.name = "publish", .needs = {0}, .publishes = true});
  const RunId id = Ok(site.Build(release));
  release.jobs[0].makes = "second";
  Ok(site.Retry(id, release, 0));
  CHECK(PruneAfter(91) == 1);
  CHECK(Provenance("first").size() == 1);
  CHECK(Provenance("second").size() == 1);
}

TEST_CASE_METHOD(Years, "runs that each take a result from the one before do not keep each other") {
  for (int number = 0; number < 12; ++number) {
    Ok(site.Build({.jobs = {{.name = "a", .makes = absl::StrCat("a", number / 2), .cached = true},
                            {.name = "b",
                             .needs = {0},
                             .makes = absl::StrCat("b", (number + 1) / 2),
                             .cached = true}}}));
    PruneAfter(20);
    CHECK(Rows("runs") <= 4);
    CHECK(Rows("kept_statements") <= 3);
  }
  PruneAfter(90);
  CHECK(Rows("runs") + Rows("executions") + Rows("kept_statements") + Rows("profiles") == 0);
}

TEST_CASE_METHOD(Years, "a run stays while its result is in use, and a retry makes it young") {
  const RunId builder = Ok(site.Build(OneJob("stable")));
  const RunId retried = Ok(site.Build(OneJob("stable")));
  for (int month = 0; month < 5; ++month) {
    PruneAfter(25);
    Ok(site.Build(OneJob("stable")));
    if (month == 2) Ok(site.Retry(retried, OneJob("other"), 0));
  }
  Ok(Find(builder));
  CHECK(Has("stable"));
  PruneAfter(31);
  CHECK_FALSE(Find(builder).ok());
  // The job still shows the build that it had taken before its retry.
  CHECK(Ok(site.readers().Get(ReadJob, JobRef{retried, 0})).job().attempts_size() == 2);
}

TEST_CASE_METHOD(Years, "the last baseline of a wheel's growth stays") {
  Register();
  SketchedRun run = {.jobs = {{.name = "build", .makes = "wheel", .limits_growth = true}}};
  Ok(site.Build(run));
  const RunId last = Ok(site.Build(run));
  run.scope = run.ref = "refs/heads/topic";
  Ok(site.Build(run));
  CHECK(PruneAfter(91) == 2);
  Ok(Find(last));
}

TEST_CASE_METHOD(Years, "what keeps a release from repeating or going back outlasts its run") {
  Register();
  SketchedRun nightly = OneJob("wheel");
  nightly.event = "schedule";
  (*nightly.plan.mutable_event_values())["cron"] = "0 3 * * *";
  nightly.commit = std::string(40, 'a');
  Ok(site.Build(nightly));
  nightly.commit = std::string(40, 'b');
  Ok(site.Build(nightly));
  const RunId last = Ok(site.Build(nightly));
  const v1::Run run = Ok(site.readers().Get(ReadRun, last)).run();
  Ok(site.Write([&](Database& database) {
    for (const auto state : {v1::STATUS_STATE_SUCCEEDED, v1::STATUS_STATE_FAILED}) {
      v1::CommitStatus status;
      status.set_context(absl::StrCat(state));
      status.set_state(state);
      Ok(SaveStatusSource(database, run, false, "", "", status));
    }
    Ok(ClaimTag(database, "hub.example/app:buildml-0123-at-abc", last, true));
    return ClaimTag(database, "hub.example:5000/buildml-app:latest", last, true);
  }));
  CHECK(PruneAfter(91) == 3);

  const auto on_main = [&] {
    return Ok(site.readers().Get(ListRunsOnRef, "kernels", ".buildml/ci.yml", nightly.ref, 9));
  };
  REQUIRE(on_main().size() == 1);
  CHECK(on_main()[0].run().commit() == nightly.commit);
  CHECK(Ok(site.readers().Get(ReadEventPlan, last)).event_values().at("cron") == "0 3 * * *");
  CHECK(Ok(site.readers().Get(ReadTag, "hub.example:5000/buildml-app:latest")).run == last);
  CHECK(Rows("tags") == 1);
  CHECK(Int("SELECT CAST(group_concat(context) AS INTEGER) FROM status_sources") ==
        v1::STATUS_STATE_FAILED);
  CHECK(Rows("status_sources") == 1);

  v1::Repo repo;
  repo.set_name("kernels");
  for (const char* const branch : {"refs/heads/main", "refs/heads/other"}) {
    CHECK(on_main().size() == 1);
    Ok(site.Write([&](Database& db) { return SavePolledRefs(db, repo, {{branch, "tip"}}); }));
    PruneAfter(2);
  }
  CHECK(on_main().empty());
}

TEST_CASE_METHOD(Years, "a run from a wrong clock hides no run from retention") {
  site.now += 10000 * kDay;
  for (int number = 0; number < 51; ++number) Ok(site.Build(OneJob("future")));
  site.now -= 10000 * kDay;
  Ok(site.Build(OneJob("present")));
  CHECK(PruneAfter(91) == 1);
}

TEST_CASE_METHOD(Years, "audit entries go after a year, and their ids are not given again") {
  const auto add = [&] {
    Ok(site.Write([&](Database& db) { return InsertAuditEntry(db, {}, site.now).status(); }));
  };
  for (int number = 0; number < 450; ++number) add();
  PruneAfter(365);
  CHECK(Rows("audit_entries") == 450);
  site.now += kDay;
  CHECK(Ok(site.Prune()).audit_entries == 449);
  add();
  CHECK(Int("SELECT max(id) FROM audit_entries") == 451);
}

TEST_CASE_METHOD(Years, "a pruning finds what to remove without listing what is stored") {
  Ok(site.Build(OneJob("expires")));
  Ok(site.Build(OneJob("published")));
  const auto pin = [&](bool pinned) {
    Ok(site.Write([pinned](Database& database) {
      return pinned ? PinBlob(database, "index", Sha256Hex("published"), 9)
                    : UnpinBlob(database, "index", Sha256Hex("published"));
    }));
  };
  pin(true);
  bool sent = false;
  Ok(site.blobs().Write(Sha256Hex("never named"), 11, 0, [&sent] {
    return std::exchange(sent, true) ? std::nullopt : std::optional<std::string>("never named");
  }));
  // A listing would find this one.
  testing::PutFile(folder.path() / "blobs" / BlobPath(Sha256Hex("stray")), "stray");
  PruneAfter(0);
  CHECK(Has("never named"));

  std::optional<BlobLease> lease = Ok(site.blobs().Lease(Sha256Hex("expires")));
  PruneAfter(31);
  CHECK((Has("expires") && Has("published") && !Has("never named")));
  lease.reset();
  pin(false);
  Ok(site.Restart());
  PruneAfter(0);
  CHECK((!Has("expires") && !Has("published") && Has("stray")));
  CHECK(Rows("unkept_blobs") == 0);
  CHECK(Ok(site.readers().Get(StoredSize)) + Ok(site.readers().Get(PinnedSize)) == Bytes());
}

TEST_CASE_METHOD(Years, "a build with more files than one transaction takes loses them all") {
  Ok(site.Build(OneJob("first")));
  Ok(site.Write([](Database& database) {
    for (int64_t number = 0; number <= 2 * kFilesExpiredAtOnce; ++number) {
      Ok(database.Execute("INSERT INTO execution_files VALUES (?, 1, 1)",
                          {Sha256Hex(absl::StrCat(number))}));
    }
    return absl::OkStatus();
  }));
  PruneAfter(31);
  CHECK(Rows("execution_files") + Rows("expiring_executions") + Rows("unkept_blobs") == 0);
}

TEST_CASE_METHOD(Years, "a mirror and its objects stay for an old run that remains") {
  Mirrors mirrors(folder.path() / "git");
  Ok(mirrors.Init());
  const auto make = [&](const std::string& name) {
    const git::Repository mirror =
        Ok(git::Repository::OpenMirror(folder.path() / "git" / Mirrors::MirrorOf(name)));
    const std::string id =
        Ok(mirror.GitLines({"hash-object", "-w", "--stdin"}, {.input = name}))[0];
    Ok(mirrors.Keep(Mirrors::MirrorOf(name), {id}));
    return id;
  };
  Register();
  make("kernels");
  make("removed");
  const std::string pinned = make("submodule");
  SketchedRun run = OneJob("kept");
  run.pins[absl::StrCat("commit ", Mirrors::MirrorOf("submodule"), " ", pinned)] = pinned;
  Ok(site.Build(run));

  // A new Mirrors has forgotten what was in use.
  Mirrors restarted(folder.path() / "git");
  const auto prune = [&](int days) {
    const absl::Time now = site.now + days * kDay;
    return Ok(PruneMirrors(site.readers(), restarted, now - 90 * kDay, now, [] { return false; }));
  };
  CHECK(prune(1) == 0);
  CHECK(prune(92) == 1);
  CHECK_FALSE(mirrors.Open(Mirrors::MirrorOf("removed")).ok());
  CHECK(Ok(Ok(mirrors.Open(Mirrors::MirrorOf("submodule"))).Present({pinned})).size() == 1);
  PruneAfter(93);
  CHECK(prune(0) == 1);
  Ok(mirrors.Open(Mirrors::MirrorOf("kernels")));
}

}  // namespace
}  // namespace buildml::server
