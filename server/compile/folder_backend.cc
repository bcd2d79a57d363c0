// Entries as files, whose modification time is that of their last recorded use.

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "server/compile/backend.h"

namespace buildml::server::compile {
namespace {

class FolderBackend final : public Backend {
 public:
  explicit FolderBackend(Path folder) : folder_(std::move(folder)) {}

  absl::Status Put(const std::string& path, const Path& file) override {
    const Path target = folder_ / path;
    RETURN_IF_ERROR(MakeDirectories(target.parent_path()));
    return Rename(file, target);
  }

  absl::StatusOr<BlobReader::Fetch> Open(const std::string& path, int64_t /*size*/) override {
    RETURN_IF_ERROR(OpenFile(folder_ / path, O_RDONLY).status());
    // Opens the file for each piece, so that a slow reader cannot keep a deleted entry on the disk.
    return [file = folder_ / path](int64_t offset, size_t length) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_RDONLY));
      // A failed read gives no bytes, so that the entry counts as damaged.
      return ReadAt(fd.get(), offset, length).value_or("");
    };
  }

  void RecordUse(const std::string& path) override {
    utimensat(AT_FDCWD, (folder_ / path).c_str(), nullptr, 0);
  }

  absl::Status Delete(const std::string& path) override { return RemoveTree(folder_ / path); }

  absl::Status List(const Visitor& visit) override {
    if (!Exists(folder_)) return absl::OkStatus();
    std::error_code error;
    for (std::filesystem::recursive_directory_iterator file(folder_, error), end;
         !error && file != end; file.increment(error)) {
      struct stat info = {};
      if (lstat(file->path().c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
      RETURN_IF_ERROR(visit(file->path().native().substr(folder_.native().size() + 1), info.st_size,
                            absl::TimeFromTimespec(info.st_mtim)));
    }
    if (!error) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("cannot list ", folder_.string(), ": ", error.message()));
  }

  // A Put is one rename, and so leaves nothing.
  absl::Status DropUnfinished(absl::Time /*time*/) override { return absl::OkStatus(); }

 private:
  const Path folder_;
};

}  // namespace

std::unique_ptr<Backend> MakeFolderBackend(Path folder) {
  return std::make_unique<FolderBackend>(std::move(folder));
}

}  // namespace buildml::server::compile
