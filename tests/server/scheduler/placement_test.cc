// Which job goes next, where it goes, and how a wait is explained.

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

using absl::Minutes;

TEST_CASE_METHOD(Rig, "Jobs are packed by CPU, memory, disk and device") {
  AddHost("h", {.cpus = 8, .memory_gib = 10, .gpus = 5, .disk_gib = 10});
  JobDef job = {.name = "a", .gpus = 1};
  SECTION("CPU") { job.cpus = 4; }
  SECTION("memory") { job.memory_gib = 4; }
  SECTION("disk") { job.disk_gib = 4; }
  SECTION("devices") { job.gpus = 2; }
  Submit(Copies(3, job));
  CHECK(Running() == "a0@h a1@h");
  CHECK(GrantOf("a0").device_ids(0) != GrantOf("a1").device_ids(0));
  CHECK(Describe("h").allocated().device_ids_size() == 2 * job.gpus);
  Finish("a0");
  CHECK(Running() == "a1@h a2@h");
}

TEST_CASE_METHOD(Rig, "Each thing that rules a host out is named") {
  AddHost("h", {.cpus = 2, .memory_gib = 4, .gpus = 1, .disk_gib = 10});
  const auto reason = [this](JobDef job) {
    job.name = "a";
    return Explain(Submit({job}), "a").hosts(0).reason();
  };
  using Spec = v1::JobSpec;
  const auto device = [](Spec& s) { return s.mutable_requirements()->mutable_accelerator(); };
  CHECK(reason({.cpus = 3}) == "the job needs 3 CPUs and the host has 2");
  CHECK_THAT(reason({.memory_gib = 5}), Has("5 GiB of memory"));
  CHECK_THAT(reason({.disk_gib = 11}), Has("11 GiB of disk"));
  CHECK(reason({.gpus = 2}) == "the job needs 2 cuda devices and the host has 1");
  CHECK_THAT(reason({.edit = [](Spec& s) { s.mutable_requirements()->set_arch("aarch64"); }}),
             Has("needs aarch64"));
  CHECK_THAT(reason({.edit = [](Spec& s) { s.clear_image(); }}), Has("--allow-host-jobs"));
  CHECK_THAT(reason({.edit = [](Spec& s) { s.mutable_image()->set_local_id("sha256:mine"); }}),
             Has("does not have the image"));
  CHECK_THAT(reason({.gpus = 1, .edit = [&](Spec& s) { device(s)->set_kind("rocm"); }}),
             Has("1 rocm device"));
  CHECK_THAT(reason({.gpus = 1, .edit = [&](Spec& s) { device(s)->add_archs("sm_80"); }}),
             Has("(sm_80)"));
  CHECK_THAT(reason({.gpus = 1,
                     .edit = [&](Spec& s) { device(s)->set_min_memory_bytes(GiB(96).count()); }}),
             Has("with 96 GiB"));
}

TEST_CASE_METHOD(Rig, "A job waits for a host that has its label") {
  FakeAgent& agent = AddHost("h");
  const RunId run = Submit({{.name = "a", .edit = [](v1::JobSpec& spec) {
                               (*spec.mutable_requirements()->mutable_labels())["size"] = "big";
                             }}});
  CHECK(Explain(run, "a").hosts(0).reason() == "the host lacks the label size=big");
  (*agent.host.mutable_labels())["size"] = "small";
  Announce("h");
  CHECK(Running().empty());
  (*agent.host.mutable_labels())["size"] = "big";
  Announce("h");
  CHECK(Running() == "a@h");
}

TEST_CASE_METHOD(Rig, "Device jobs are packed tight, and others are spread") {
  const int gpus = GENERATE(0, 1);
  AddHost("h1", {.cpus = 4, .gpus = 4 * gpus});
  AddHost("h2", {.cpus = 4, .gpus = 4 * gpus});
  Submit(Copies(2, {.name = "a", .gpus = gpus}));
  CHECK(Running() == (gpus == 0 ? "a0@h1 a1@h2" : "a0@h1 a1@h1"));
}

TEST_CASE_METHOD(Rig, "A job gets the smallest device that will do") {
  v1::Host& host = AddHost("h", {.cpus = 2, .gpus = 2}).host;
  host.mutable_devices(0)->set_memory_bytes(GiB(80).count());
  host.mutable_devices(1)->set_memory_bytes(GiB(10).count());
  Announce("h");
  Submit({{.name = "any", .gpus = 1}});
  CHECK(GrantOf("any").device_ids(0) == host.devices(1).id());
}

TEST_CASE_METHOD(Rig, "CPU work takes an accelerator host last, and leaves its devices usable") {
  AddHost("gpu", {.cpus = 8, .gpus = 2});
  AddHost("plain", {.cpus = 2});
  GiveCache("gpu", "ccache");
  const JobDef test = {.name = "test", .cpus = 3, .gpus = 1};
  Submit({test});
  Finish("test");
  const RunId run = Submit(Copies(3, {.name = "a", .cpus = 2, .cache = "ccache"}));
  CHECK(Running() == "a0@plain a1@gpu");
  CHECK_THAT(Explain(run, "a2").hosts(0).reason(), Has("kept for jobs that use its accelerators"));
  CHECK(States(Submit(Copies(2, test))) == "running running");
}

TEST_CASE_METHOD(Rig, "A retry leaves the devices usable too") {
  AddHost("gpu", {.cpus = 8, .gpus = 1});
  AddHost("plain", {.cpus = 6});
  Submit({{.name = "a", .cpus = 6, .script_retries = 1}, {.name = "b", .cpus = 6}});
  Submit({{.name = "urgent", .cpus = 6, .priority = 1}});
  Finish("a", v1::FAILURE_KIND_SCRIPT);
  CHECK(Running() == "urgent@plain");
}

TEST_CASE_METHOD(Rig, "CPU work with no other host uses all but the devices' share") {
  AddHost("gpu", {.cpus = 8, .gpus = 1});
  SECTION("small jobs") {
    CHECK(RunOf(Submit(Copies(9, {"a"}))).counts().running() == 7);
    CHECK(States(Submit({{.name = "test", .gpus = 1}})) == "running");
  }
  SECTION("a job that needs the whole host gets it") {
    CHECK(States(Submit({{.name = "a", .cpus = 8}})) == "running");
  }
}

TEST_CASE("A job that needs 8 GPUs is not starved by a stream that needs one") {
  const RunDef stream = GENERATE(RunDef{}, RunDef{.scope = "x"}, RunDef{.repository = "other"});
  const auto minutes_waited = [&stream](bool reserve) {
    Rig rig({.policies = {.reserve = reserve}});
    rig.AddHost("h", {.cpus = 16, .gpus = 8});
    const JobDef small = {.name = "small", .gpus = 1};
    for (int job = 0; job < 8; ++job) {
      rig.Submit({small}, stream);
      rig.Wait(Minutes(1));
    }
    const RunId run = rig.Submit({{.name = "large", .gpus = 8}});
    int minutes = 0;
    for (; minutes < 30 && rig.States(run) == "queued"; ++minutes) {
      rig.Wait(Minutes(1));
      rig.Submit({small}, stream);
      rig.Finish("small");
    }
    return minutes;
  };
  CHECK(minutes_waited(true) < 15);
  CHECK(minutes_waited(false) == 30);
}

TEST_CASE_METHOD(Rig, "Jobs fill in on a held host if they do not delay its holder") {
  AddHost("h", {.cpus = 16, .gpus = 8});
  Teach("first", Minutes(30));
  Teach("short", Minutes(10));
  Teach("long", Minutes(60));
  Teach("beside", Minutes(60));
  Submit({{.name = "first", .gpus = 4}});
  Submit({{.name = "large", .gpus = 7, .priority = 2}});
  Submit({{.name = "beside", .gpus = 1, .priority = 1}});
  const RunId run = Submit(
      {{.name = "long", .gpus = 1}, {.name = "unknown", .gpus = 1}, {.name = "short", .gpus = 1}});
  CHECK(Running() == "beside@h first@h short@h");
  CHECK_THAT(ExecutionOf(run, "short").attempts(0).placement(), Has("fills in while large waits"));
  CHECK(Explain(run, "long").hosts(0).reason() == "it is held for large of run 2");
  Finish("short");
  Finish("first");
  CHECK(Running() == "beside@h large@h");
}

TEST_CASE_METHOD(Rig, "Priority goes first, and a shared build has its highest") {
  Submit({{"low"}, {"shared", {}, "k"}});
  Submit({{.name = "high", .priority = 1}}, {.repository = "other"});
  Submit({{.name = "shared", .key = "k", .priority = 2}});
  AddHost("h");
  Finish("shared");
  Finish("high");
  CHECK(Running() == "low@h");
}

TEST_CASE_METHOD(Rig, "Repositories share the fleet, and then their scopes") {
  Submit(Copies(4, {"main"}));
  Submit(Copies(4, {"branch"}), {.scope = "refs/heads/x"});
  Submit(Copies(4, {"other"}), {.repository = "other"});
  AddHost("h", {.cpus = 4});
  CHECK(Running() == "branch0@h main0@h other0@h other1@h");
}

TEST_CASE_METHOD(Rig, "Waiting outweighs a larger share in the end") {
  AddHost("h", {.cpus = 4});
  Submit({{.name = "hog", .cpus = 3}});
  Submit(Copies(20, {"light"}), {.repository = "other"});
  const RunId run = Submit({{"aged"}});
  int turns = 0;
  for (; States(run) == "queued"; ++turns) {
    Wait(Minutes(10));
    Finish(absl::StrCat("light", turns));
  }
  // Three quarters of the fleet are worth eight waits more than the other repository has had.
  CHECK(turns == 9);
}

TEST_CASE_METHOD(Rig, "Ageing does not reorder the jobs of one scope") {
  AddHost("h", {.cpus = 16, .gpus = 8});
  Submit(Copies(3, {.name = "large", .gpus = 8}));
  Submit({{.name = "small", .gpus = 1}});
  for (const char* job : {"large0", "large1"}) {
    Wait(Minutes(30));
    Finish(job);
  }
  CHECK(Running() == "large2@h");
}

TEST_CASE_METHOD(Rig, "The longest remaining path goes first") {
  Teach("alone", Minutes(30));
  Teach("head", Minutes(5));
  Teach("tail", Minutes(40));
  Submit({{"alone"}, {"head"}, {"tail", {"head"}}});
  AddHost("h");
  CHECK(Running() == "head@h");
  SECTION("but not before a run that has waited longer than the difference") {
    Wait(Minutes(20));
    Teach("newer", Minutes(45));
    Submit({{"newer"}});
    Finish("head");
    CHECK(Running() == "alone@h");
  }
}

TEST_CASE_METHOD(Rig, "A job goes to the host that holds what it uses") {
  AddHost("cold");
  v1::Inventory& inventory = AddHost("warm").inventory;
  JobDef job = {"a"};
  std::string held;
  SECTION("image") {
    job.image = "sha256:new";
    inventory.add_images()->add_references("registry.example/builder@sha256:new");
    held = "it holds the image";
  }
  SECTION("cache") {
    job.cache = "ccache";
    GiveCache("warm", "ccache");
    held = "the caches";
  }
  SECTION("mirror") {
    job.edit = [](v1::JobSpec& spec) { spec.add_checkouts()->set_mirror("m"); };
    inventory.add_mirrors("m");
    held = "the git mirror";
  }
  SECTION("inputs") {
    job.edit = [](v1::JobSpec& spec) { spec.add_inputs()->set_sha256("abc"); };
    inventory.add_blobs("abc");
    held = "the inputs";
  }
  Announce("warm");
  const RunId run = Submit({job}, {.scope = "refs/heads/x"});
  CHECK(Running() == "a@warm");
  CHECK_THAT(ExecutionOf(run, "a").attempts(0).placement(), Has(held));
}

TEST_CASE_METHOD(Rig, "Of two warm hosts, the one that used the cache last is chosen") {
  const std::string last = GENERATE("h1", "h2");
  for (const char* host : {"h1", "h2"}) {
    AddHost(host);
    GiveCache(host, "ccache");
    Submit({{.name = "a", .cache = "ccache"}});
  }
  Finish(last == "h1" ? "a@h2" : "a@h1");
  Finish("a");
  Submit({{.name = "a", .cache = "ccache"}});
  CHECK(Running() == "a@" + last);
}

TEST_CASE_METHOD(Rig, "A job waits for a warm host only while that should finish sooner") {
  AddHost("warm");
  GiveCache("warm", "ccache");
  Teach("a", Minutes(5), Minutes(60));
  const auto submit_behind = [this](absl::Duration busy_for) {
    Teach("busy", busy_for);
    Submit({{"busy"}});
    AddHost("cold");
    return Submit({{.name = "a", .cache = "ccache"}});
  };
  SECTION("the host is free soon") {
    const RunId run = submit_behind(Minutes(4));
    CHECK(Explain(run, "a").hosts(0).reason() ==
          "it is cold, and waiting for warm should finish sooner");
    CHECK(FromProto(Explain(run, "a").estimated_start_time()) == now() + Minutes(4));
    Finish("busy");
    CHECK(Running() == "a@warm");
  }
  SECTION("the host is late") {
    const RunId run = submit_behind(Minutes(4));
    Wait(SchedulerSettings().max_warm_wait - Minutes(1));
    CHECK(States(run) == "queued");
    Wait(Minutes(1));
    CHECK(Running() == "a@cold busy@warm");
  }
  SECTION("the host is busy for long") { CHECK(States(submit_behind(Minutes(58))) == "running"); }
  SECTION("warmth gains little") {
    Teach("a", Minutes(5), Minutes(7));
    CHECK(States(submit_behind(Minutes(4))) == "running");
  }
  SECTION("there is no history") {
    profiles.erase("a");
    CHECK(States(submit_behind(Minutes(1))) == "running");
  }
}

TEST_CASE_METHOD(Rig, "A waiting job is told its place, each host's reason and a start") {
  AddHost("arm", {.arch = "aarch64"});
  AddHost("away");
  Detach("away");
  AddHost("busy");
  for (const char* job : {"a", "b", "c", "d"}) Teach(job, Minutes(20));
  const RunId run = Submit({{"a"}, {"b"}, {"c"}, {"d"}, {.name = "unrelated", .gpus = 1}});
  Cancel(run, "unrelated");
  Wait(Minutes(5));
  CHECK_FALSE(scheduler().ExplainQueue({run, 0}, now()));
  const v1::QueueExplanation why = Explain(run, "c");
  CHECK(why.position() == 2);
  CHECK(why.length() == 3);
  CHECK(FromProto(why.estimated_start_time()) == now() + Minutes(35));
  CHECK_FALSE(why.has_deadline_time());
  REQUIRE(why.hosts_size() == 3);
  CHECK(why.hosts(0).reason() == "it is offline");
  CHECK(why.hosts(1).reason() == "it is busy: the job needs 1 CPU (0 free)");
  CHECK(why.hosts(2).agent() == "arm");
  CHECK_FALSE(why.hosts(2).fits());
}

}  // namespace
}  // namespace buildml::server
