#include "server/footprint/run_memory.h"

#include "absl/strings/str_cat.h"
#include "server/footprint/memory_limit.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

// A run of ten jobs for which just `size` is set aside.
RunSize Taking(Bytes size) {
  RunSize run = {.jobs = 10};
  run.graph = size - run.Reserved();
  return run;
}

TEST_CASE("one run may take half of the budget, and a larger one is told its largest part") {
  RunMemory memory({.budget = MiB(100)});
  Ok(memory.Admit("a", Taking(MiB(50))));
  const absl::Status larger = memory.Admit("a", Taking(MiB(50) + Bytes(1))).status();
  CHECK(absl::IsInvalidArgument(larger));
  CHECK_THAT(ErrorOf(larger), Has("largest part is its pipeline files"));
  CHECK_THAT(ErrorOf(memory.Admit("a", {.jobs = 20'000})), Has("its 20000 jobs"));
  CHECK_THAT(ErrorOf(memory.Admit("a", {.jobs = 9, .needs = 5'000'000})), Has("5000000 needs"));
  CHECK(memory.reserved() == Bytes());
  CHECK(memory.refusals() == 3);
}

TEST_CASE("however many owners take all that they may, a small run of another fits") {
  RunMemory memory({.budget = MiB(512)});
  std::vector<std::shared_ptr<RunAccount>> held;
  for (int owner = 0; owner < 50; ++owner) {
    const std::string name = absl::StrCat("owner ", owner);
    absl::StatusOr<std::shared_ptr<RunAccount>> account;
    while ((account = memory.Admit(name, Taking(MiB(16)))).ok()) held.push_back(*account);
    CHECK(absl::IsResourceExhausted(account.status()));
    CHECK_THAT(ErrorOf(account), Has("those of " + name));
    if (owner == 0) CHECK(memory.reserved() == MiB(256));
  }
  CHECK(memory.reserved() <= MiB(512));
  Ok(memory.Admit("another", Taking(MiB(4))));
  held.clear();
  Ok(memory.Admit("owner 0", Taking(MiB(256))));
}

TEST_CASE("runs restored beyond the budget leave room for small owners, and no more") {
  RunMemory memory({.budget = MiB(64)});
  memory.Restore(RunId{1}, "large", Taking(MiB(100)), Bytes());
  CHECK_FALSE(memory.Admit("large", Taking(KiB(100))).ok());
  CHECK_FALSE(memory.Admit("other", Taking(MiB(1) + Bytes(1))).ok());
  std::vector<std::shared_ptr<RunAccount>> held;
  for (const char* owner : {"a", "b", "c", "d"}) {
    held.push_back(Ok(memory.Admit(owner, Taking(MiB(1)))));
  }
  CHECK_FALSE(memory.Admit("e", Taking(KiB(100))).ok());
  memory.Close(RunId{1});
  CHECK(memory.Find(RunId{1}) == nullptr);
  CHECK(memory.reserved() == MiB(4));
}

TEST_CASE("a job is charged once, an outline once for its run, and ordinary jobs nothing more") {
  RunMemory memory({.budget = MiB(20)});
  const RunSize size = Taking(MiB(1));
  const auto account = Ok(memory.Admit("a", size));
  for (int job = 0; job < 10; ++job) Ok(account->Charge(job, {.memory = KiB(1)}));
  CHECK(memory.reserved() == MiB(1));
  for (int job = 0; job < 10; ++job) {
    Ok(account->Charge(job, {.outline = "same", .outline_memory = MiB(2) + size.Allowance()}));
  }
  CHECK(memory.reserved() == MiB(3));
  Ok(account->Charge(0, {.memory = MiB(7)}));
  CHECK(absl::IsInvalidArgument(account->Charge(1, {.memory = Bytes(1)})));
  Ok(account->Charge(0, {.memory = MiB(1)}));
  CHECK(memory.reserved() == MiB(4));
}

TEST_CASE("a run's plans may add only so much to the database") {
  RunMemory memory({});
  const auto account = Ok(memory.Admit("a", Taking(MiB(1))));
  Ok(account->Charge(0, {.stored = MiB(256)}));
  CHECK_THAT(ErrorOf(account->Charge(1, {.stored = Bytes(1)})),
             Has("256 MiB in the server's data"));
}

TEST_CASE("a run counts against its token, or else its repository or that repository's forks") {
  records::RunRecord record;
  record.mutable_run()->set_repository("r");
  CHECK(OwnerOf(record) == "the repository \"r\"");
  record.mutable_run()->set_scope("fork:refs/pull/1/head");
  CHECK(OwnerOf(record) == "the forks of the repository \"r\"");
  record.set_quota_token("ci");
  CHECK(OwnerOf(record) == "the token \"ci\"");
}

TEST_CASE("the memory limit is the least of the process's cgroups") {
  const TempDir root = Ok(TempDir::Create());
  const Path groups = root.path() / "sys/fs/cgroup";
  const Bytes machine = MemoryLimit(root.path());
  CHECK(machine > MiB(300));

  PutFile(root.path() / "proc/self/cgroup", "0::/a.slice/b.service\n");
  PutFile(groups / "a.slice/b.service/memory.max", "max\n");
  CHECK(MemoryLimit(root.path()) == machine);
  PutFile(groups / "a.slice/memory.max", "314572800\n");
  CHECK(MemoryLimit(root.path()) == MiB(300));
  PutFile(groups / "a.slice/b.service/memory.high", "209715200\n");
  CHECK(MemoryLimit(root.path()) == MiB(200));

  // A container under version 1 has its own cgroup at the top, and the host's name for it.
  PutFile(root.path() / "proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/1f\n");
  PutFile(groups / "memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(MemoryLimit(root.path()) == machine);
  PutFile(groups / "memory/memory.limit_in_bytes", "104857600\n");
  CHECK(MemoryLimit(root.path()) == MiB(100));
}

}  // namespace
}  // namespace buildml::server
