#include "server/storage/git/lfs_fetch.h"

#include <fcntl.h>

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/parallel.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/git/blobs.h"
#include "common/http/pause.h"
#include "server/storage/git/lfs_api.h"

namespace buildml::server {
namespace {

// The batch size and the number of downloads are git-lfs's own defaults.
constexpr size_t kLfsBatchSize = 100;
constexpr size_t kLfsDownloadsAtOnce = 8;

// Gives an object's bytes to a sink.
using LfsReader = std::function<absl::Status(const git::LfsPointer&, const ByteSink&)>;

absl::Status SaveVerified(const git::LfsPointer& pointer, const LfsReader& read, const Path& path) {
  absl::Status damaged = absl::DataLossError("its content does not match its pointer");
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
  Sha256 digest;
  int64_t size = 0;
  RETURN_IF_ERROR(read(pointer, [&](absl::string_view bytes) {
    size += std::ssize(bytes);
    if (size > pointer.size) return damaged;
    digest.Update(bytes);
    return WriteAll(file.get(), bytes);
  }));
  return digest.Finish() == pointer.oid ? absl::OkStatus() : damaged;
}

// Reads the objects that git-lfs keeps in a repository on this machine.
absl::StatusOr<LfsReader> FolderReader(const std::string& url) {
  const Path top = std::string(absl::StripPrefix(url, "file://"));
  const absl::StatusOr<std::string> line =
      git::Repository(Exists(top / ".git") ? top / ".git" : top)
          .Git({"rev-parse", "--path-format=absolute", "--git-common-dir"});
  if (!line.ok()) return absl::NotFoundError(absl::StrCat("the server has no repository at ", url));
  const Path git_dir = std::string(absl::StripSuffix(*line, "\n"));
  return LfsReader([git_dir](const git::LfsPointer& pointer, const ByteSink& sink) -> absl::Status {
    const Path path = git::LfsObjectPath(git_dir, pointer.oid);
    if (!Exists(path)) {
      return absl::NotFoundError(absl::StrCat(git_dir.string(), " does not have its content"));
    }
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
    return StreamFile(file.get(), 0, sink);
  });
}

// The downloads of one FetchLfsFiles call.
class LfsDownload {
 public:
  LfsDownload(Mirrors& mirrors, git::Repository into, const Mirrors::Remote& remote,
              const std::string& endpoint, std::map<std::string, git::LfsFile> wanted)
      : mirrors_(mirrors),
        into_(std::move(into)),
        remote_(remote),
        endpoint_(endpoint),
        wanted_(std::move(wanted)) {}

  const LfsBlobs& arrived() const { return arrived_; }

  // Fetches the objects still wanted, in batches. A batch that fails but brought something is
  // followed by another at once, since links and logins expire during a long download, unless the
  // server has asked for a pause.
  absl::Status Try() {
    while (!wanted_.empty()) {
      const size_t before = wanted_.size();
      absl::Status status = FetchBatch();
      if (status.ok()) continue;
      server_ = {};
      if (wanted_.size() == before || http::AskedPause(status)) return status;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<LfsReader> ReaderOf(const std::vector<git::LfsPointer>& batch) {
    if (endpoint_.empty() && IsLocalUrl(remote_.url)) return FolderReader(remote_.url);
    if (server_.url.empty()) {
      ASSIGN_OR_RETURN(server_, FindLfsServer(mirrors_, remote_, endpoint_));
    }
    ASSIGN_OR_RETURN(LfsLinks links, AskLfsServer(mirrors_, remote_, server_, batch));
    return LfsReader(
        [this, links = std::move(links)](const git::LfsPointer& pointer, const ByteSink& sink) {
          const absl::StatusOr<LfsLink>& link = links.at(pointer.oid);
          return link.ok() ? DownloadLfsObject(remote_, *link, sink) : link.status();
        });
  }

  absl::Status FetchBatch() {
    std::vector<git::LfsPointer> batch;
    for (const auto& [oid, file] : wanted_) {
      if (batch.size() == kLfsBatchSize) break;
      batch.push_back(file.pointer);
    }
    const absl::StatusOr<LfsReader> read = ReaderOf(batch);
    RETURN_IF_ERROR(AboutLfsFile(wanted_.begin()->second, read.status()));
    ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
    std::vector<Path> files(batch.size());
    absl::Status status = InParallel(batch.size(), kLfsDownloadsAtOnce, [&](size_t i) {
      const Path path = scratch.path() / batch[i].oid;
      const absl::Status saved = SaveVerified(batch[i], *read, path);
      if (saved.ok()) files[i] = path;
      return AboutLfsFile(wanted_.at(batch[i].oid), saved);
    });
    std::erase(files, Path());
    ASSIGN_OR_RETURN(const std::vector<std::string> ids, git::StoreFiles(into_, files));
    for (size_t i = 0; i < files.size(); ++i) {
      arrived_[files[i].filename()] = ids.at(i);
      wanted_.erase(files[i].filename());
    }
    return status;
  }

  Mirrors& mirrors_;
  const git::Repository into_;
  const Mirrors::Remote& remote_;
  const std::string& endpoint_;
  std::map<std::string, git::LfsFile> wanted_;
  LfsLink server_;
  LfsBlobs arrived_;
};

}  // namespace

absl::StatusOr<LfsBlobs> FetchLfsFiles(Mirrors& mirrors, const std::string& mirror,
                                       const Mirrors::Remote& remote, const std::string& endpoint,
                                       const std::vector<git::LfsFile>& files) {
  const LfsStore store = LfsStore::OfRemote(mirrors, mirror, remote, endpoint);
  LfsBlobs blobs;
  std::map<std::string, git::LfsFile> wanted;
  const auto find_wanted = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(blobs, store.List());
    wanted.clear();
    for (const git::LfsFile& file : files) {
      if (!blobs.contains(file.pointer.oid)) wanted.emplace(file.pointer.oid, file);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(find_wanted());
  if (wanted.empty()) return blobs;
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors.Open(mirror));
  // The runs of one push want the same files, so this lock lets the first fetch them for all.
  const std::string lock = absl::StrCat("lfs ", mirror, " ", remote.mirror);
  RETURN_IF_ERROR(mirrors.WithLock(lock, remote.cancelled, [&]() -> absl::Status {
    RETURN_IF_ERROR(find_wanted());
    LfsDownload download(mirrors, repository, remote, endpoint, std::move(wanted));
    absl::Status status = download.Try();
    RETURN_IF_ERROR(store.Add(download.arrived()));
    blobs.insert(download.arrived().begin(), download.arrived().end());
    return status;
  }));
  return blobs;
}

absl::Status AboutLfsFile(const git::LfsFile& file, const absl::Status& status) {
  return Annotate(status, absl::StrCat("the Git LFS file ", Printable(file.entry.path), " (",
                                       file.pointer.oid.substr(0, 12), ")"));
}

}  // namespace buildml::server
