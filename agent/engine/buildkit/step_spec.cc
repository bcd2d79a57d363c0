#include "agent/engine/buildkit/step_spec.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/engine/buildkit/builder_daemon.h"
#include "common/api/compile_folder.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The word size, byte order and machine of an ELF file, as the bytes of its header have them.
absl::StatusOr<std::string> ElfArchitecture(const Path& file) {
  constexpr size_t kMachineAt = offsetof(Elf64_Ehdr, e_machine);
  constexpr size_t kSize = kMachineAt + sizeof(Elf64_Half);
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_RDONLY));
  ASSIGN_OR_RETURN(const std::string header, ReadAt(fd.get(), 0, kSize));
  if (header.size() < kSize || !header.starts_with(ELFMAG)) {
    return absl::InvalidArgumentError("it is not an ELF file");
  }
  return header.substr(EI_CLASS, 2) + header.substr(kMachineAt);
}

// The image is the job's, so its symlinks resolve inside `root`, and its /bin/sh is opened for
// reading only once that is known to be a regular file.
absl::StatusOr<std::string> ShellArchitecture(const Path& root) {
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(root, O_PATH | O_DIRECTORY));
  const open_how how = {.flags = O_PATH | O_CLOEXEC,
                        .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  const Fd shell(static_cast<int>(syscall(SYS_openat2, folder.get(), "/bin/sh", &how, sizeof how)));
  struct stat info = {};
  if (fstat(shell.get(), &info) != 0 || !S_ISREG(info.st_mode)) {
    return absl::NotFoundError("the image has no shell");
  }
  return ElfArchitecture(absl::StrCat("/proc/self/fd/", shell.get()));
}

bool IsForAnotherArchitecture(const Path& root) {
  const absl::StatusOr<std::string> shell = ShellArchitecture(root);
  return shell.ok() && shell != ElfArchitecture("/proc/self/exe");
}

nlohmann::json BindMount(const Path& source, const Path& destination, const char* access) {
  return {{"type", "bind"},
          {"source", source.string()},
          {"destination", destination.string()},
          {"options", {"bind", "nosuid", "nodev", access}}};
}

// Puts `variable` in `env`, whose entries are "NAME=VALUE".
void AddStepVariable(const records::StepVariable& variable, std::vector<std::string>& env) {
  const std::string start = variable.name() + "=";
  auto entry = std::ranges::find_if(
      env, [&start](const std::string& text) { return text.starts_with(start); });
  if (entry == env.end()) entry = env.insert(entry, start);
  const std::string own = entry->substr(start.size());
  if (!own.empty() && variable.is_default()) return;
  *entry = start + variable.value();
  if (!own.empty() && !variable.separator().empty()) *entry += variable.separator() + own;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> AddCompileToStep(absl::string_view spec,
                                                            const records::StepCompile& compile) {
  using Json = nlohmann::json;
  try {
    Json step = Json::parse(spec.begin(), spec.end());
    if (IsForAnotherArchitecture(step.at("root").at("path").get<std::string>())) {
      return std::optional<std::string>();
    }
    // These come last, so that they are made in the tmpfs that an earlier mount puts at /dev.
    const Path source = kBuilderCompileMount;
    const Path destination = compile.mount();
    Json& mounts = step.at("mounts");
    mounts.push_back(BindMount(source, destination, "ro"));
    mounts.push_back(
        BindMount(source / compile_folder::kShared, destination / compile_folder::kShared, "rw"));

    Json& process = step.at("process");
    auto env = process.value("env", std::vector<std::string>());
    for (const records::StepVariable& variable : compile.variables()) {
      AddStepVariable(variable, env);
    }
    process["env"] = env;
    return std::optional(step.dump());
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError("the step's spec is malformed: " + Printable(error.what()));
  }
}

}  // namespace buildml::agent
