#include "agent/main/settings.h"

#include "agent/main/join.h"
#include "agent/main/state_folder.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

TEST_CASE("flags override the settings file") {
  const TempDir folder = Ok(TempDir::Create());
  const Path file = folder.path() / "agent.yml";
  PutFile(file,
          "token_file: t\nstate_dir: s\nname: file\nengine: docker\ncpus: 2\nstop_grace: 1m\n"
          "allow_host_jobs: true\nlabels: {a: file, b: file}\n");
  const Settings settings = Ok(ResolveSettings(
      {.config = file, .name = "flag", .engine = "none", .cpus = "0.5", .labels = {"a=x=y"}}));
  CHECK(settings.name == "flag");
  CHECK(settings.engine.empty());
  CHECK(settings.host.millicpus == 500);
  CHECK(settings.host.labels == std::map<std::string, std::string>{{"a", "x=y"}, {"b", "file"}});
  CHECK(settings.attempts.allow_host_jobs);
  CHECK(settings.attempts.stop_grace == absl::Minutes(1));

  PutFile(file, "health_interval: 0s\nstop_grase: 1s\n");
  CHECK_THAT(ErrorOf(ResolveSettings({.config = file})),
             Has("agent.yml:1:") && Has("more than 0") && Has("did you mean \"stop_grace\""));
}

TEST_CASE("bad flags are named") {
  CHECK_THAT(ErrorOf(ResolveSettings({.log_format = "xml"})), Has("--log-format"));
  CHECK_THAT(ErrorOf(ResolveSettings({.token_file = "t"})), Has("--state-dir"));
  CHECK_THAT(ErrorOf(ResolveSettings({.token_file = "t", .state_dir = "s", .name = "a b"})),
             Has("--name"));
  CHECK_THAT(ErrorOf(ResolveSettings({.engine = "lxc"})), Has("--engine"));
  CHECK_THAT(ErrorOf(ResolveSettings({.memory = "64"})), Has("--memory"));
  CHECK_THAT(ErrorOf(ResolveSettings({.labels = {"gpu"}})), Has("KEY=VALUE"));
}

TEST_CASE("joining changes only its own keys of a settings file") {
  CHECK(
      WithKeys("# server: a\nlabels:\n  a: b\n\n# About devices.\ndevices:\n- name: x\nname : old",
               {{"labels", "{}"}, {"name", "new"}, {"server", "s"}}) ==
      "# server: a\nlabels: {}\n\n# About devices.\ndevices:\n- name: x\nname: new\nserver: s\n");
}

TEST_CASE("a reload says what it cannot change") {
  const Settings running = Ok(ResolveSettings({.state_dir = "s", .name = "a"}));
  CHECK(KeysNeedingRestart(running,
                           Ok(ResolveSettings({.state_dir = "s", .name = "b", .cpus = "1"}))) ==
        std::vector<std::string>{"name"});
}

TEST_CASE("a state folder serves one agent at a time, and keeps its identity") {
  const TempDir folder = Ok(TempDir::Create());
  StateFolder first = Ok(StateFolder::Open(folder.path() / "state"));
  CHECK_THAT(ErrorOf(StateFolder::Open(first.root)), Has("another agent"));
  first.lock.Close();
  CHECK(Ok(StateFolder::Open(first.root)).instance_id == first.instance_id);

  for (const char* name : {"tmp", "images", "trash"}) {
    const Path home = folder.path() / "homes" / name;
    PutFile(home / name / "notes", "mine");
    CHECK_THAT(ErrorOf(StateFolder::Open(home)), Has("a folder of its own"));
    CHECK(Exists(home / name / "notes"));
  }
}

}  // namespace
}  // namespace buildml::agent
