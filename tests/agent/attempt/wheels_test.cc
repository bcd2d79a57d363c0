#include "agent/attempt/wheels.h"

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

TEST_CASE("a wheel that is set aside no longer changes with the job's file") {
  const TempDir top = testing::Ok(TempDir::Create());
  const WorkspaceView workspace = {.folder = top.path() / "workspace", .workdir = "/workspace"};
  for (const char* name : {"a.whl", "b.txt"}) testing::PutFile(workspace.folder / name, "first");
  FoundOutputs found = FindOutputs(
      workspace, testing::Ok(PathFilter::Parse(std::vector<std::string>{"*"})), Bytes());

  testing::Ok(SetWheelsAside(found.files, top.path() / "aside", Interrupt()));
  for (const char* name : {"a.whl", "b.txt"}) testing::PutFile(workspace.folder / name, "later");
  const auto content = [&found](size_t index) {
    return testing::Ok(ReadAt(testing::Ok(found.files.at(index).Open()).get(), 0, 100));
  };
  CHECK(content(0) == "first");
  CHECK(content(1) == "later");
}

}  // namespace
}  // namespace buildml::agent
