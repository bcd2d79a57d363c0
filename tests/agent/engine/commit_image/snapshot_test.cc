// The engines' part is played by tar. Real engines are left to the end-to-end tests.

#include "agent/engine/commit_image/snapshot.h"

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/engine/commit_image/layer.h"
#include "common/base/digest.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

constexpr char kSecret[] = "s3cr3t-value";

Command Tar(const Path& folder, const char* mode = "-cf") {
  return {.argv = {"tar", "--sort=name", "--owner=0", "--group=0", "--mode=go-w,a+rX", "-C", folder,
                   mode, "-", "."}};
}

class SavedImage {
 public:
  SavedImage() {
    PutFile(root / "base/bin/sh", "shell");
    for (const Path& folder : {changes, workspace}) Ok(MakeDirectories(folder));
    snapshot.secrets.Add("KEY", absl::StrCat(kSecret, "\n"), SecretForms::Reach::kValue);
  }

  void KeepWorkspace() {
    snapshot.open_workspace = [this] {
      return EntryReader::OfFolder(workspace, snapshot.cancelled);
    };
  }

  absl::Status Write() {
    const Path saved = root / "saved";
    PutFile(saved / "plain.tar", Ok(RunChecked(Tar(root / "base"))));
    PutFile(saved / "packed", Ok(RunChecked(Tar(root / "base", "-czf"))));
    PutFile(saved / "changes", Ok(RunChecked(Tar(changes, "-czf"))));
    PutFile(saved / "config", base_config.dump());
    PutFile(saved / "manifest.json", R"([
      {"Config": "unused", "RepoTags": ["new:1"],
       "Layers": ["plain.tar", "packed", "again/layer.tar", "changes"]},
      {"Config": "config", "RepoTags": null, "Layers": ["plain.tar", "packed", "again/layer.tar"]}])");
    Ok(MakeDirectories(saved / "again"));
    std::filesystem::create_symlink("../packed", saved / "again/layer.tar");
    EntryReader reader =
        Ok(EntryReader::OfCommand(Tar(saved), root / "errors", snapshot.cancelled));
    return WriteSnapshot(reader, snapshot);
  }

  Path BlobOf(const Json& descriptor) const {
    const std::string hex = descriptor.at("digest").get<std::string>().substr(7);
    Path path = snapshot.layout / "blobs/sha256" / hex;
    const std::string bytes = Ok(ReadFile(path));
    CHECK(Sha256Hex(bytes) == hex);
    CHECK(descriptor.at("size") == bytes.size());
    return path;
  }
  static Json Parse(const Path& path) { return Json::parse(Ok(ReadFile(path))); }
  Json Manifest() const {
    return Parse(BlobOf(Parse(snapshot.layout / "index.json").at("manifests").at(0)));
  }
  Json Config() const { return Parse(BlobOf(Manifest().at("config"))); }
  Path NewLayer() const { return BlobOf(Manifest().at("layers").back()); }
  Names NewNames() const {
    return absl::StrSplit(
        Ok(RunChecked({.argv = {"tar", "--quoting-style=literal", "-tzf", NewLayer()}})), '\n',
        absl::SkipEmpty());
  }

  const TempDir temporary = Ok(TempDir::Create());
  const Path root = temporary.path();
  const Path changes = root / "changes";
  const Path workspace = root / "workspace";
  Json base_config = Json::parse(R"({
    "architecture": "arm64", "history": [{}, {}, {}], "rootfs": {"diff_ids": ["a", "b", "b"]},
    "config": {"Env": ["A=1"], "Healthcheck": {"Retries": 3}, "Labels": null}})");
  Snapshot snapshot = {.layout = root / "layout",
                       .scratch = root / "scratch",
                       .tag = "new:1",
                       .workdir = "/job/src",
                       .created = absl::UnixEpoch(),
                       .cancelled = [] { return false; }};
};

std::string Gunzip(const Path& file) { return Ok(RunChecked({.argv = {"gzip", "-dc", file}})); }

TEST_CASE_METHOD(SavedImage, "the image is its base, and the changes but for mount points") {
  snapshot.mounts = {"/root/.cache/pip", "/run/secrets/key", "/opt/cache"};
  for (const char* folder : {"buildml/control", "root/.cache/pip", "opt/cache", "job/src", "dev"}) {
    Ok(MakeDirectories(changes / folder));
  }
  for (const char* file : {"run/secrets/key", "etc/hosts", "opt/cached", "bin/.wh.sh"}) {
    PutFile(changes / file, "");
  }
  PutFile(workspace / "left-out", kSecret);
  Ok(Write());
  CHECK(NewNames() == Names{"bin/", "bin/.wh.sh", "opt/", "opt/cached"});

  const Json layers = Manifest().at("layers");
  REQUIRE(layers.size() == 4);
  CHECK(Gunzip(BlobOf(layers[0])) == Ok(ReadFile(root / "saved/plain.tar")));
  CHECK(Ok(ReadFile(BlobOf(layers[1]))) == Ok(ReadFile(root / "saved/packed")));
  CHECK(layers[2] == layers[1]);
  const Json config = Config();
  CHECK(config["config"] == base_config["config"]);
  CHECK(config["architecture"] == "arm64");
  CHECK(config["history"].size() == 4);
  CHECK(config["rootfs"]["diff_ids"][3] == "sha256:" + Sha256Hex(Gunzip(NewLayer())));
}

TEST_CASE_METHOD(SavedImage, "the workspace keeps its modes, links, times and odd names") {
  KeepWorkspace();
  snapshot.mounts = {"/job/src/deep/cache", "/job/src/key"};
  // The image has /job as a symlink to /data.
  PutFile(changes / "data" / kAnchorName, "");
  Ok(MakeDirectories(changes / "data/src"));
  PutFile(workspace / "deep/cache/hidden", "");
  PutFile(workspace / "key", "");
  PutFile(workspace / "tool", "text", 0700);
  PutFile(workspace / "caf\xc3\xa9\xff", "");
  PutFile(workspace / "holes", "start");
  std::filesystem::resize_file(workspace / "holes", 1 << 20);
  std::filesystem::create_hard_link(workspace / "tool", workspace / "deep/same");
  std::filesystem::create_symlink("/etc", workspace / "out");
  Ok(Write());

  const Path out = root / "out/data/src";
  Ok(MakeDirectories(root / "out"));
  Ok(RunChecked({.argv = {"tar", "-C", root / "out", "-xpzf", NewLayer()}}));
  CHECK_THAT(NewNames(), Catch::Matchers::UnorderedEquals(
                             Names{"data/", "data/src/", "data/src/.wh..wh..opq", "data/src/deep/",
                                   "data/src/deep/same", "data/src/tool",
                                   "data/src/caf\xc3\xa9\xff", "data/src/holes", "data/src/out"}));
  CHECK(Ok(ReadFile(out / "tool")) == "text");
  CHECK(Sha256Hex(Ok(ReadFile(out / "holes"))) == Sha256Hex(Ok(ReadFile(workspace / "holes"))));
  CHECK(status(out / "tool").permissions() == std::filesystem::perms::owner_all);
  CHECK((last_write_time(out / "tool") == last_write_time(workspace / "tool")));
  CHECK(equivalent(out / "tool", out / "deep/same"));
  CHECK(read_symlink(out / "out") == "/etc");
  CHECK(Config()["config"]["WorkingDir"] == "/job/src");
  CHECK(Config()["config"]["Labels"] == Json{{kWorkspaceLabel, "/job/src"}});
}

TEST_CASE_METHOD(SavedImage, "a flat image keeps the files that mounts hid, and the settings") {
  PutFile(changes / "job/src/of-the-image", "");
  PutFile(changes / ".dockerenv", "");
  EntryReader exported = Ok(EntryReader::OfFolder(changes, snapshot.cancelled));
  Ok(WriteFlatSnapshot(exported, R"([{"Architecture": "arm64", "Os": "linux", "Config":
      {"Hostname": "", "Tty": false, "Cmd": null, "User": "app", "Env": ["A=1"]}}])",
                       snapshot));
  CHECK(NewNames() == Names{"job/", "job/src/", "job/src/of-the-image"});
  CHECK(Config()["config"] == Json::parse(R"({"User": "app", "Env": ["A=1"]})"));
  CHECK(Config()["rootfs"]["diff_ids"].size() == 1);
}

TEST_CASE_METHOD(SavedImage, "the label lists the workspaces that have files") {
  KeepWorkspace();
  base_config["config"]["Labels"][kWorkspaceLabel] = "/job/src/old:/job/src2";
  Ok(Write());
  CHECK(Config()["config"]["Labels"][kWorkspaceLabel] == "/job/src2");
  CHECK(HiddenWorkspaces("/a:/a/b:/ab", "/a") == Names{"/a", "/a/b"});
}

TEST_CASE_METHOD(SavedImage, "what cannot go into an image is refused by name") {
  KeepWorkspace();
  std::string named;
  SECTION("a secret across two reads of a changed file") {
    PutFile(changes / "root/big", std::string((256 << 10) - 3, 'x') + kSecret);
    named = "the file \"/root/big\" holds the secret KEY";
  }
  SECTION("a secret in the workspace") {
    PutFile(workspace / "a/copy", kSecret);
    named = "the file \"/job/src/a/copy\" holds the secret KEY";
  }
  SECTION("a secret in a name") {
    Ok(MakeDirectories(workspace / kSecret));
    named = "the name of \"/job/src/";
  }
  SECTION("a secret in a link") {
    std::filesystem::create_symlink(kSecret, changes / "link");
    named = "the link \"/link\"";
  }
  SECTION("a secret in the config") {
    base_config["config"]["Env"].push_back(absl::StrCat("KEY=", kSecret));
    named = "holds the secret KEY at /config/Env/1";
  }
  SECTION("a name that would delete a file") {
    PutFile(workspace / ".wh.x", "");
    named = "\"/job/src/.wh.x\"";
  }
  const absl::Status status = Write();
  CHECK(absl::IsInvalidArgument(status));
  CHECK_THAT(ErrorOf(status), Has(named));
  CHECK_FALSE(Exists(snapshot.layout / "index.json"));
}

TEST_CASE_METHOD(SavedImage, "an engine that fails is quoted, and one that hangs is cancelled") {
  const auto save = [this](const std::string& script) -> absl::Status {
    auto reader =
        EntryReader::OfCommand({.argv = {"sh", "-c", script}}, root / "errors", snapshot.cancelled);
    return reader.ok() ? WriteSnapshot(*reader, snapshot) : reader.status();
  };
  CHECK(ErrorOf(save("echo no room >&2; exit 1")) == "no room");
  CHECK(ErrorOf(save("tar -chf - -C /bin sh | head -c 9000; exit 3")) == "it exited with status 3");
  CHECK_THAT(ErrorOf(save("true")), Has("lacks manifest.json"));
  snapshot.cancelled = [looks = 0]() mutable { return ++looks > 1; };
  CHECK(absl::IsCancelled(save("exec sleep 600")));
}

}  // namespace
}  // namespace buildml::agent
