// A folder that stands for a host's "/", with an nvidia-smi of the test's making.

#ifndef TESTS_AGENT_HOST_FAKE_MACHINE_H_
#define TESTS_AGENT_HOST_FAKE_MACHINE_H_

#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "agent/host/host.h"
#include "tests/support/testing.h"

namespace buildml::agent {

// While it lives, PATH holds only its own tools, so a real nvidia-smi is never found.
class FakeMachine {
 public:
  FakeMachine() {
    const char* path = std::getenv("PATH");
    real_path_ = path == nullptr ? "" : path;
    setenv("PATH", (root() / "bin").c_str(), 1);
    testing::Ok(MakeDirectories(state()));
    settings.system_root = root();
    settings.min_free_disk = Bytes();
  }
  FakeMachine(const FakeMachine&) = delete;
  FakeMachine& operator=(const FakeMachine&) = delete;
  ~FakeMachine() { setenv("PATH", real_path_.c_str(), 1); }

  const Path& root() const { return folder_.path(); }
  Path state() const { return root() / "state"; }

  void Put(const std::string& path, const std::string& text = "") const {
    testing::PutFile(root() / path, text + "\n");
  }
  void Link(const std::string& path, const std::string& target) const {
    testing::Ok(MakeDirectories((root() / path).parent_path()));
    std::filesystem::create_symlink(target, root() / path);
  }
  void Remove(const std::string& path) const { testing::Ok(RemoveTree(root() / path)); }

  // `cases` are the arms of a shell "case" on the first argument.
  void NvidiaSmi(const std::string& cases) const {
    testing::PutFile(root() / "bin/nvidia-smi",
                     absl::StrCat("#!/bin/sh\nPATH=/usr/bin:/bin\ncase $1 in\n", cases, "\nesac\n"),
                     0755);
  }

  absl::Status Configure(const std::string& yaml) {
    Put("agent.yml", yaml);
    return ConfigMap::ReadFile(root() / "agent.yml",
                               [this](ConfigMap& file) { ReadHostSettings(file, settings); });
  }

  // As an agent that has just started sees it.
  v1::Host Inspect() const { return HostMonitor(settings, state()).Inspect(); }

  HostSettings settings;

 private:
  TempDir folder_ = testing::Ok(TempDir::Create());
  std::string real_path_;
};

}  // namespace buildml::agent

#endif  // TESTS_AGENT_HOST_FAKE_MACHINE_H_
