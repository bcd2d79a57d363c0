#include "server/maintenance/folder_walk.h"

#include <vector>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

struct DataFolder {
  void Put(const std::vector<std::string>& paths) const {
    for (const std::string& path : paths) testing::PutFile(folder.path() / path, "x");
  }

  std::vector<std::string> Files(const std::function<void(const std::string&)>& after) const {
    std::vector<std::string> files;
    Ok(WalkDataFolder(folder.path(), true, [&](const FolderEntry& entry) {
      if (!entry.is_folder) after(files.emplace_back(entry.path));
      return absl::OkStatus();
    }));
    return files;
  }

  TempDir folder = Ok(TempDir::Create());
};

TEST_CASE_METHOD(DataFolder, "every lasting file is visited, and refs before their objects") {
  const std::vector<std::string> lasting = {"compile/evictions/a",
                                            "git/m/refs/heads/info",
                                            "git/m/refs/heads/tmp_work.tmp",
                                            "git/m/HEAD",
                                            "git/m/packed-refs",
                                            "git/m/objects/ff/loose",
                                            "git/m/objects/pack/a.pack",
                                            "logs/ab/ab.log",
                                            "some-new-feature/state",
                                            "tls.key"};
  Put(lasting);
  Put({"buildml.db", "buildml.db-wal", ".buildml.db-litestream/ltx", "lock", "folder-id",
       "endpoints.json", "backups/format-2.db", "blobs/uploads/a", "tls.key.1a2b.tmp",
       "compile/ab/entry", "git/scratch/a", "git/m/refs/heads/main.lock",
       "git/m/objects/pack/tmp_pack_a", "git/m/objects/info/commit-graph"});
  CHECK(Files([](const std::string&) {}) == lasting);
}

TEST_CASE_METHOD(DataFolder, "a pack that replaces others during the walk is found") {
  Put({"git/m/objects/pack/b.pack", "git/m/objects/pack/c.pack"});
  const auto repack = [this](const std::string& path) {
    if (!path.ends_with("b.pack")) return;
    Put({"git/m/objects/pack/a.pack"});
    Ok(RemoveTree(folder.path() / "git/m/objects/pack/c.pack"));
  };
  CHECK(Files(repack) ==
        std::vector<std::string>{"git/m/objects/pack/b.pack", "git/m/objects/pack/a.pack"});
}

}  // namespace
}  // namespace buildml::server
