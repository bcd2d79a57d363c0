#include "common/api/pod_contract.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/os/files.h"
#include "common/api/pod_link.h"
#include "common/base/subprocess.h"
#include "tests/support/testing.h"

namespace buildml::pod_contract {
namespace {

using testing::Has;
using testing::Ok;

void AddSecret(v1::JobSpec& spec, const std::string& file) { spec.add_secrets()->set_file(file); }

std::string Described(const v1::JobSpec& spec) {
  return absl::StrJoin(JobMounts(spec), " ", [](std::string* out, const Mount& mount) {
    absl::StrAppend(out, mount.path, "=", mount.sub_path, mount.read_only ? ",ro" : "",
                    mount.cache.empty() ? "" : ",", mount.cache);
  });
}

constexpr char kOwnMounts[] =
    "/buildml/control=shared/control,ro /buildml/home=shared/home /buildml/inputs=shared/inputs "
    "/buildml/output=shared/output /buildml/pod=,ro ";

TEST_CASE("a job mounts its caches and secret files where a host puts them") {
  v1::JobSpec spec;
  spec.mutable_container()->set_workdir("/src//");
  (*spec.mutable_caches())["pip"] = "/root/.cache";
  (*spec.mutable_caches())["cc"] = "./build/cc/";
  for (const char* file : {"build/key", "", "/etc/key"}) AddSecret(spec, file);
  CHECK(Described(spec) ==
        absl::StrCat(kOwnMounts,
                     "/etc/key=shared/secrets/1,ro /root/.cache=shared/caches/1,pip "
                     "/src=shared/workspace /src/build/cc=shared/caches/0,cc "
                     "/src/build/key=shared/secrets/0,ro"));
}

TEST_CASE("a path that set-up will refuse is not mounted") {
  const std::string path = GENERATE("/", "..", ".", "/workspace", "/buildml/pod/x", "/a:b");
  v1::JobSpec spec;
  (*spec.mutable_caches())["cc"] = path;
  AddSecret(spec, path);
  CHECK(Described(spec) == absl::StrCat(kOwnMounts, "/workspace=shared/workspace"));
}

TEST_CASE("the job's command runs the program that the agent writes") {
  CHECK(absl::string_view(kLinkMount) == pod_link::kFolder);
  CHECK_THAT(JobCommand().back(),
             Has(absl::StrCat("exec ", pod_link::kFolder, "/", pod_link::kProgram, " start")));
}

TEST_CASE("the hook makes mount points of any name, and only where they are needed") {
  v1::JobSpec spec;
  (*spec.mutable_caches())["cc"] = "-a b/$(c)*";
  CHECK(PrepareCommand(spec, /*agent_is_root=*/true).empty());
  CHECK_FALSE(PrepareCommand(spec, /*agent_is_root=*/false).empty());

  AddSecret(spec, "keys/it's");
  std::vector<std::string> command = PrepareCommand(spec, /*agent_is_root=*/true);
  const TempDir volume = Ok(TempDir::Create());
  std::ranges::replace(command, std::string(kFilesMount), volume.path().string());
  Ok(RunChecked({.argv = command}));
  const Path shared = volume.path() / kSharedFolder;
  for (const char* folder : {"control", "caches/0", "workspace/-a b/$(c)*"}) {
    CHECK(is_directory(shared / folder));
  }
  for (const char* file : {"secrets/0", "workspace/keys/it's"})
    CHECK(is_regular_file(shared / file));
}

}  // namespace
}  // namespace buildml::pod_contract
