#include "common/registry/layout.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::registry {
namespace {

constexpr Bytes kPiece = MiB(1);

std::string Name(const Path& layout) { return "the image in " + Printable(layout.string()); }

absl::Status Fault(const Path& layout, absl::string_view what) {
  return absl::FailedPreconditionError(absl::StrCat(Name(layout), ": ", what));
}

std::string BlobPath(const std::string& digest) {
  return "blobs/sha256/" + digest.substr(digest.find(':') + 1);
}

absl::StatusOr<Fd> OpenInside(const Path& layout, const std::string& path) {
  Fd fd(open(layout.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid()) return Fault(layout, ErrnoError("its folder").message());
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    Fd next(openat(fd.get(), std::string(part).c_str(),
                   O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!next.valid() && errno != ELOOP) return Fault(layout, ErrnoError(path).message());
    fd = std::move(next);
    if (!fd.valid()) return Fault(layout, path + " leads through a symlink");
  }
  struct stat facts = {};
  if (fstat(fd.get(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
    return Fault(layout, path + " is not a plain file");
  }
  return fd;
}

absl::StatusOr<Manifest> ReadManifest(const Path& layout, const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenInside(layout, path));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(fd.get()));
  if (Bytes(size) > kMaxManifest) {
    return Fault(layout, absl::StrCat(path, " is larger than ", FormatBytes(kMaxManifest)));
  }
  ASSIGN_OR_RETURN(std::string bytes, ReadAt(fd.get(), 0, size));
  absl::StatusOr<Manifest> manifest = Manifest::Parse(std::move(bytes));
  if (!manifest.ok()) return Fault(layout, Annotate(manifest.status(), path).message());
  return manifest;
}

absl::StatusOr<http::ByteSource> OpenBlob(const Path& layout, const std::string& digest) {
  ASSIGN_OR_RETURN(Fd fd, OpenInside(layout, BlobPath(digest)));
  return http::ByteSource(
      [file = std::make_shared<Fd>(std::move(fd)), offset = int64_t{0}]() mutable {
        absl::StatusOr<std::string> piece = ReadAt(file->get(), offset, kPiece.count());
        if (piece.ok()) offset += std::ssize(*piece);
        return piece;
      });
}

}  // namespace

Source LayoutSource(const Path& layout) {
  const auto manifest = [layout](const std::string& digest) -> absl::StatusOr<Manifest> {
    ASSIGN_OR_RETURN(Manifest found, ReadManifest(layout, BlobPath(digest)));
    if (found.digest == digest) return found;
    return Fault(layout, BlobPath(digest) + " does not match its digest");
  };
  return {.name = Name(layout), .manifest = manifest, .blob = [layout](const std::string& digest) {
            return OpenBlob(layout, digest);
          }};
}

absl::StatusOr<std::string> LayoutRoot(const Path& layout) {
  ASSIGN_OR_RETURN(const Manifest index, ReadManifest(layout, "index.json"));
  // An image with several names is listed once for each.
  std::set<std::string> digests;
  for (const Descriptor& entry : index.parts) digests.insert(entry.digest);
  if (index.IsIndex() && digests.size() == 1) return *digests.begin();
  return Fault(layout, "index.json does not list exactly one image");
}

}  // namespace buildml::registry
