#include "server/forge/triggers/status_names.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;
using Files = std::map<std::string, std::string>;

constexpr char kQueued[] = "on: [pull_request, merge_group]";
constexpr char kNamed[] = "on: [push, pull_request]\nstatus_name: CI";

// Run.status_name for `path` among `built`, or the error.
std::string NameOf(const std::string& path, const Files& trusted, const Files& built, bool is_fork,
                   v1::EventKind kind = v1::EVENT_KIND_PULL_REQUEST) {
  const auto read = [](const Files& files) {
    TriggersByFile all;
    for (const auto& [name, text] : files) all.emplace(name, pipeline::Triggers::Read(name, text));
    return all;
  };
  const absl::StatusOr<StatusName> name =
      NameStatuses(read(trusted), read(built), is_fork).at(path);
  return name.ok() ? name->For(kind) : std::string(name.status().message());
}

TEST_CASE("a pull request and a merge group share a name, and other events add their own") {
  const Files files = {{"a.yml", kQueued}, {"b.yml", kNamed}, {"c.yml", "on: pull_request"}};
  for (const v1::EventKind kind : {v1::EVENT_KIND_PULL_REQUEST, v1::EVENT_KIND_MERGE_GROUP}) {
    CHECK(NameOf("a.yml", files, files, true, kind) == "buildml/a");
    CHECK(NameOf("b.yml", files, files, true, kind) == "CI");
    CHECK(NameOf("c.yml", files, files, true, kind).empty());
  }
  CHECK(NameOf("b.yml", files, files, false, v1::EVENT_KIND_PUSH) == "CI (push)");
}

TEST_CASE("the trusted file's name holds for one that is older, renamed or broken") {
  for (const char* text : {"on: pull_request", "on: pull_request\nstatus_name: new", "on: ["}) {
    CHECK(NameOf("b.yml", {{"b.yml", kNamed}}, {{"b.yml", text}}, false) == "CI");
  }
}

TEST_CASE("a fork chooses no name") {
  for (const char* text : {kQueued, kNamed}) {
    CHECK(NameOf("new.yml", {}, {{"new.yml", text}}, true).empty());
    CHECK_FALSE(NameOf("new.yml", {}, {{"new.yml", text}}, false).empty());
  }
}

TEST_CASE("a file cannot take the name of another") {
  const Files trusted = {{"b.yml", kNamed}, {"z.yml", kQueued}};
  for (const auto& [path, text] : Files{{"a.yml", "on: pull_request\nstatus_name: ci"},
                                        {"c.yml", "on: pull_request\nstatus_name: buildml/z"},
                                        {"Z.yaml", kQueued},
                                        {"z (push).yml", kQueued}}) {
    Files built = trusted;
    built[path] = text;
    CHECK_THAT(NameOf(path, trusted, built, false), Has("belongs to"));
    CHECK(NameOf("b.yml", trusted, built, false) == "CI");
  }
  CHECK(NameOf("moved.yml", trusted, {{"moved.yml", kNamed}}, false) == "CI");
  CHECK_THAT(NameOf("z.yaml", trusted, {{"z.yaml", kQueued}}, true), Has("belongs to z.yml"));
}

}  // namespace
}  // namespace buildml::server
