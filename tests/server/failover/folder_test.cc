#include "server/failover/folder.h"

#include "tests/support/testing.h"

namespace buildml::server::failover {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

struct ServedFolder {
  void Serve(int64_t term, bool is_handed_over) const {
    for (const char* name : {"buildml.db", "buildml.db-wal", "recovery.db"}) {
      testing::PutFile(data.path() / name, std::to_string(term));
    }
    Ok(folder->Change([&](FolderState& state) {
      state = {.id = "id", .mark = 3, .term = term, .is_handed_over = is_handed_over};
    }));
  }

  TempDir data = Ok(TempDir::Create());
  std::unique_ptr<Folder> folder = Ok(Folder::Open(data.path()));
};

TEST_CASE_METHOD(ServedFolder, "a folder has one server, and keeps its place and its state") {
  Serve(4, true);
  CHECK_THAT(ErrorOf(Folder::Open(data.path())), Has("another server is using"));
  const std::string place = folder->place();
  folder.reset();
  folder = Ok(Folder::Open(data.path()));
  CHECK(folder->place() == place);
  CHECK(folder->state().mark == 3);
  CHECK(folder->state().is_handed_over);
  const TempDir other = Ok(TempDir::Create());
  CHECK(Ok(Folder::Open(other.path()))->place() != place);
}

TEST_CASE_METHOD(ServedFolder, "the last three stale databases are kept, whatever is handed over") {
  std::vector<Path> kept;
  for (int64_t term = 1; term <= 8; term += 2) {
    Serve(term, false);
    Ok(folder->SetAsideDatabase());
    kept.push_back(folder->SetAsidePath(folder->state().set_aside));
    Ok(folder->SetAsideDatabase());
    Serve(term + 1, true);
    Ok(folder->SetAsideDatabase());
  }
  CHECK(!folder->HasDatabase());
  CHECK(!Exists(data.path() / "recovery.db"));
  CHECK(folder->state().id.empty());
  CHECK(folder->CountSetAside() == 3);
  CHECK(!Exists(kept[0]));
  CHECK(Ok(ReadFile(kept[1] / "buildml.db")) == "3");
  CHECK(Ok(ReadFile(kept[3] / "buildml.db-wal")) == "7");
  CHECK(Ok(ReadFile(folder->SetAsidePath("handed-over") / "buildml.db")) == "8");
}

TEST_CASE_METHOD(ServedFolder, "a database that turns up later replaces none that was set aside") {
  Serve(1, false);
  Ok(folder->SetAsideDatabase());
  const Path first = folder->SetAsidePath(folder->state().set_aside);
  testing::PutFile(data.path() / "buildml.db", "later");
  Ok(folder->SetAsideDatabase());
  CHECK(Ok(ReadFile(first / "buildml.db")) == "1");
  CHECK(folder->CountSetAside() == 2);
}

}  // namespace
}  // namespace buildml::server::failover
