#include "server/runs/comparison/files.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/wheel/name.h"
#include "common/wheel/zip.h"
#include "server/scheduler/wheel_growth.h"

namespace buildml::server {
namespace {

// These keep one job's comparison within the size of a message.
constexpr int kMostWheelsOpened = 32;
constexpr size_t kLongestChangedPath = 300;

struct Content {
  bool operator==(const Content&) const = default;

  int64_t size = 0;
  std::string checksum;
};

using Contents = std::map<std::string, Content>;

v1::FileChanges CompareContents(Contents before, const Contents& after) {
  std::vector<v1::FileChange> changes;
  const auto add = [&changes](const std::string& path, v1::FileChangeKind kind, int64_t from,
                              int64_t to) {
    v1::FileChange& change = changes.emplace_back();
    change.set_path(Shorten(path, kLongestChangedPath));
    change.set_kind(kind);
    change.set_before_size(from);
    change.set_after_size(to);
  };
  for (const auto& [path, content] : after) {
    const auto old = before.extract(path);
    if (old.empty()) {
      add(path, v1::FILE_CHANGE_KIND_ADDED, 0, content.size);
    } else if (old.mapped() != content) {
      add(path, v1::FILE_CHANGE_KIND_CHANGED, old.mapped().size, content.size);
    }
  }
  for (const auto& [path, content] : before)
    add(path, v1::FILE_CHANGE_KIND_REMOVED, content.size, 0);
  std::ranges::stable_sort(changes, std::ranges::greater(), [](const v1::FileChange& change) {
    return std::abs(change.after_size() - change.before_size());
  });
  v1::FileChanges listed;
  const auto count = std::min<int64_t>(std::ssize(changes), kMostListedChanges);
  listed.mutable_changes()->Assign(changes.begin(), changes.begin() + count);
  listed.set_omitted(static_cast<int>(std::ssize(changes) - count));
  return listed;
}

Contents OtherThanWheels(const FileList& files) {
  Contents contents;
  for (const v1::File& file : files) {
    if (wheel::IsWheelPath(file.path())) continue;
    contents[file.path()] = {file.size(), file.sha256() + (file.executable() ? "x" : "")};
  }
  return contents;
}

// "demo-*.dist-info/RECORD" for "demo-1.0.dist-info/RECORD", and the same for a ".data" folder.
std::string WithoutVersion(const std::string& path) {
  const size_t slash = path.find('/');
  const std::string top = path.substr(0, slash);
  const size_t dash = top.find('-');
  const bool is_versioned = top.ends_with(".dist-info") || top.ends_with(".data");
  if (slash == std::string::npos || !is_versioned || dash > top.rfind('.')) return path;
  return absl::StrCat(top.substr(0, dash), "-*", path.substr(top.rfind('.')));
}

absl::StatusOr<Contents> ContentsOfWheel(BlobStore& blobs, const v1::File& file) {
  absl::StatusOr<BlobReader> blob = blobs.Open(file.sha256());
  if (absl::IsNotFound(blob.status())) {
    return absl::NotFoundError("the server no longer has " + file.path());
  }
  RETURN_IF_ERROR(Annotate(blob.status(), file.path()));
  const wheel::Source source = {.size = blob->size(), .read = [&blob](int64_t at, size_t count) {
                                  return blob->ReadAt(at, count);
                                }};
  wheel::ZipInput input(source, [] { return false; });
  const absl::StatusOr<std::vector<wheel::ZipEntry>> entries = wheel::ReadZipDirectory(input);
  RETURN_IF_ERROR(Annotate(entries.status(), file.path()));
  Contents contents;
  for (const wheel::ZipEntry& entry : *entries) {
    if (entry.is_folder()) continue;
    contents[WithoutVersion(entry.name)] = {static_cast<int64_t>(entry.size),
                                            absl::StrCat(entry.crc)};
  }
  return contents;
}

absl::StatusOr<v1::FileChanges> CompareInside(BlobStore& blobs, const v1::File& before,
                                              const v1::File& after) {
  if (before.sha256() == after.sha256()) return v1::FileChanges();
  ASSIGN_OR_RETURN(Contents old_contents, ContentsOfWheel(blobs, before));
  ASSIGN_OR_RETURN(const Contents new_contents, ContentsOfWheel(blobs, after));
  return CompareContents(std::move(old_contents), new_contents);
}

void CompareGpuCode(v1::WheelComparison& pair) {
  const auto& before = pair.before().wheel().gpu_code();
  const auto& after = pair.after().wheel().gpu_code();
  for (const std::string& code : after) {
    if (!absl::c_linear_search(before, code)) pair.add_added_gpu_code(code);
  }
  for (const std::string& code : before) {
    if (!absl::c_linear_search(after, code)) pair.add_removed_gpu_code(code);
  }
}

}  // namespace

void CompareOutputs(BlobStore& blobs, const v1::Job& before, const v1::Job& after,
                    v1::JobComparison& comparison) {
  *comparison.mutable_outputs() =
      CompareContents(OtherThanWheels(before.outputs()), OtherThanWheels(after.outputs()));
  const FileList old_wheels = WheelsAmong(before.outputs());
  const FileList new_wheels = WheelsAmong(after.outputs());
  const std::vector<const v1::File*> counterparts = CounterpartsOf(old_wheels, new_wheels);
  for (int i = 0; i < new_wheels.size(); ++i) {
    v1::WheelComparison& pair = *comparison.add_wheels();
    *pair.mutable_after() = new_wheels[i];
    if (counterparts[i] == nullptr) continue;
    *pair.mutable_before() = *counterparts[i];
    CompareGpuCode(pair);
    absl::StatusOr<v1::FileChanges> files =
        i < kMostWheelsOpened
            ? CompareInside(blobs, pair.before(), pair.after())
            : absl::OutOfRangeError(
                  absl::StrCat("only a job's first ", kMostWheelsOpened, " wheels are opened"));
    if (files.ok()) {
      *pair.mutable_files() = *std::move(files);
    } else {
      pair.set_problem(Printable(files.status().message()));
    }
  }
  for (const v1::File& old : old_wheels) {
    if (!absl::c_linear_search(counterparts, &old))
      *comparison.add_wheels()->mutable_before() = old;
  }
}

}  // namespace buildml::server
