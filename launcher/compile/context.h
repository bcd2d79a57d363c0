// What all the parts of one launch share.

#ifndef LAUNCHER_COMPILE_CONTEXT_H_
#define LAUNCHER_COMPILE_CONTEXT_H_

#include <atomic>
#include <string>

#include "absl/strings/strip.h"
#include "buildml/launcher/v1/settings.pb.h"
#include "common/api/compile_folder.h"
#include "launcher/compile/call_record.h"
#include "launcher/inputs/file_states.h"
#include "launcher/inputs/toolchain.h"
#include "launcher/parse/moving_folders.h"
#include "launcher/system/cache_client.h"

namespace buildml::launcher {

struct Context {
  // `folder` is the job's compile folder.
  Context(const Path& folder, v1::Settings settings, std::string cwd, MovingFolders moving)
      : shared(folder / compile_folder::kShared),
        settings(std::move(settings)),
        cwd(std::move(cwd)),
        folders(std::move(moving)),
        cache(folder),
        toolchains(shared, folders) {}

  // `path` relative to the workspace if it lies there, and with no random folder in it.
  std::string NameForPeople(const std::string& path) const {
    const std::string whole = (cwd / Path(path)).lexically_normal();
    const std::string& workspace = settings.workspace();
    return folders.Stabilize(workspace.empty() ? whole : absl::StripPrefix(whole, workspace + "/"));
  }

  const Path shared;
  const v1::Settings settings;
  // As compilers name it, which is by $PWD if that is right.
  const std::string cwd;
  const MovingFolders folders;
  CacheClient cache;
  const Toolchains toolchains;
  FileStates states;
  CallRecord record;

  // These three are set before any step runs.
  // The call's folder for temporary files, which has a random name.
  Path scratch;
  entries::History history;
  // Whether this call compiles again whatever it finds in the cache, and compares.
  bool verifies = false;
  // Set once verification has found a step that makes other bytes each time.
  std::atomic<bool> has_unrepeatable_step = false;
  // Set once a program has been killed although it had the job's memory to itself.
  std::atomic<bool> ran_out_of_memory = false;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_CONTEXT_H_
