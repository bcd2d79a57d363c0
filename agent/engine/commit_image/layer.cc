#include "agent/engine/commit_image/layer.h"

#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <climits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The paths that buildml and the engines mount or make in every container.
constexpr std::array kEnginePaths = {
    ".dockerenv", "buildml",         "dev",  "etc/hostname", "etc/hosts",
    "etc/mtab",   "etc/resolv.conf", "proc", "sys",          "run/.containerenv"};
// In a layer, a file whose name has this prefix deletes a file of the layers below.
constexpr absl::string_view kWhiteout = ".wh.";

bool AnyHolds(const std::set<std::string>& outers, const std::string& inner) {
  return std::any_of(outers.begin(), outers.end(),
                     [&inner](const std::string& outer) { return IsAtOrUnder(inner, outer); });
}

std::string Under(const std::string& folder, const std::string& path) {
  return path == "." ? folder : absl::StrCat(folder, "/", path);
}

// Fails if `secret`, the name of a secret found at `path`, is not empty. The error may quote
// `path`, because the attempt's log and outcome mask any secret in it.
absl::Status RefuseSecret(absl::string_view part, const std::string& path,
                          const std::string& secret) {
  if (secret.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(part, Quote("/" + path, kWholeText),
                                                 " holds the secret ", secret,
                                                 "; delete it before the job ends"));
}

}  // namespace

LayerWriter::LayerWriter(ByteSink sink, const std::string& workdir, bool workspace,
                         const std::set<std::string>& mounts, const SecretForms& secrets)
    : tar_(std::move(sink)),
      secrets_(secrets),
      workspace_(workspace),
      workdir_(workdir.substr(1)),
      real_workdir_(workdir_) {
  for (const std::string& mount : mounts) mounts_.insert(mount.substr(1));
}

absl::Status LayerWriter::AddChanges(EntryReader& changes) {
  while (true) {
    ASSIGN_OR_RETURN(archive_entry* const entry, changes.Next());
    if (entry == nullptr) return absl::OkStatus();
    const Path path = archive_entry_pathname(entry);
    if (path == "." || IsLeftOut(path)) continue;
    const bool mount_point = path == workdir_ || mounts_.contains(path);
    if (mount_point && archive_entry_filetype(entry) != AE_IFDIR) continue;
    if (path.filename() == kAnchorName) {
      real_workdir_ = path.parent_path() / Path(workdir_).filename();
    } else if (mount_point || MayBeMadeForMount(entry)) {
      waiting_.emplace(path, Entry(archive_entry_clone(entry), archive_entry_free));
    } else {
      RETURN_IF_ERROR(Copy(entry, changes));
    }
  }
}

absl::StatusOr<bool> LayerWriter::AddWorkspace(EntryReader& workspace) {
  std::set<std::string> mounts_inside = mounts_;
  std::erase_if(mounts_inside, [this](const auto& mount) { return !IsAtOrUnder(mount, workdir_); });
  bool has_files = false;
  while (true) {
    ASSIGN_OR_RETURN(archive_entry* const entry, workspace.Next());
    if (entry == nullptr) return has_files;
    const std::string path = archive_entry_pathname(entry);
    if (AnyHolds(mounts_inside, Under(workdir_, path))) continue;
    if (absl::StartsWith(Path(path).filename().string(), kWhiteout)) {
      return absl::InvalidArgumentError(
          absl::StrCat("no image can hold ", Quote("/" + Under(workdir_, path), kWholeText),
                       ", because its name starts with \"", kWhiteout, "\""));
    }
    if (Under(real_workdir_, path).size() + 1 >= PATH_MAX) {
      return absl::InvalidArgumentError(absl::StrCat("no image can hold ",
                                                     Quote("/" + Under(workdir_, path), kWholeText),
                                                     ", because its path is too long to unpack"));
    }
    archive_entry_copy_pathname(entry, Under(real_workdir_, path).c_str());
    if (const char* link = archive_entry_hardlink(entry); link != nullptr) {
      archive_entry_copy_hardlink(entry, Under(real_workdir_, link).c_str());
    }
    RETURN_IF_ERROR(Copy(entry, workspace));
    if (path == ".") RETURN_IF_ERROR(HideLowerLayers());
    has_files |= path != ".";
  }
}

bool LayerWriter::IsLeftOut(const std::string& path) const {
  return (workspace_ && (IsAtOrUnder(path, workdir_) || IsAtOrUnder(path, real_workdir_))) ||
         std::any_of(kEnginePaths.begin(), kEnginePaths.end(),
                     [&path](const char* outer) { return IsAtOrUnder(path, outer); });
}

// Whether `entry` looks like a folder that the engine made only to hold a mount. If the image had
// the folder already, leaving it out loses only its new mtime.
bool LayerWriter::MayBeMadeForMount(archive_entry* entry) const {
  if (archive_entry_mode(entry) != (AE_IFDIR | 0755) || archive_entry_uid(entry) != 0 ||
      archive_entry_gid(entry) != 0) {
    return false;
  }
  const std::string path = archive_entry_pathname(entry);
  const auto inside = [&path](const std::string& mount) { return IsAtOrUnder(mount, path); };
  return inside(workdir_) || std::any_of(mounts_.begin(), mounts_.end(), inside) ||
         std::any_of(kEnginePaths.begin(), kEnginePaths.end(), inside);
}

absl::Status LayerWriter::WriteFoldersAbove(const std::string& path) {
  for (auto folder = waiting_.begin(); folder != waiting_.end();) {
    if (IsAtOrUnder(path, folder->first)) {
      RETURN_IF_ERROR(tar_.Begin(folder->second.get()));
      folder = waiting_.erase(folder);
    } else {
      ++folder;
    }
  }
  return absl::OkStatus();
}

absl::Status LayerWriter::Copy(archive_entry* entry, EntryReader& from) {
  const std::string path = archive_entry_pathname(entry);
  // Keeps only the numeric owner and group. Their names would be the host's, or another
  // container's.
  archive_entry_copy_uname(entry, nullptr);
  archive_entry_copy_gname(entry, nullptr);
  RETURN_IF_ERROR(CheckHeader(entry));
  RETURN_IF_ERROR(WriteFoldersAbove(path));
  RETURN_IF_ERROR(tar_.Begin(entry));
  if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_size(entry) == 0) {
    return absl::OkStatus();
  }
  SecretScanner scanner(secrets_);
  return from.Read([&](absl::string_view bytes) {
    RETURN_IF_ERROR(RefuseSecret("the file ", path, scanner.Scan(bytes)));
    return tar_.Write(bytes);
  });
}

absl::Status LayerWriter::CheckHeader(archive_entry* entry) const {
  const std::string path = archive_entry_pathname(entry);
  RETURN_IF_ERROR(RefuseSecret("the name of ", path, secrets_.FindIn("/" + path)));
  const absl::string_view target = absl::NullSafeStringView(archive_entry_symlink(entry));
  RETURN_IF_ERROR(RefuseSecret("the link ", path, secrets_.FindIn(target)));
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == 0) {
    const std::string attribute =
        absl::StrCat(name, "=", absl::string_view(static_cast<const char*>(value), size));
    RETURN_IF_ERROR(RefuseSecret("an attribute of ", path, secrets_.FindIn(attribute)));
  }
  return absl::OkStatus();
}

absl::Status LayerWriter::HideLowerLayers() {
  const Entry opaque(archive_entry_new(), archive_entry_free);
  archive_entry_copy_pathname(opaque.get(), Under(real_workdir_, ".wh..wh..opq").c_str());
  archive_entry_set_mode(opaque.get(), AE_IFREG | 0644);
  archive_entry_set_size(opaque.get(), 0);
  return tar_.Begin(opaque.get());
}

}  // namespace buildml::agent
