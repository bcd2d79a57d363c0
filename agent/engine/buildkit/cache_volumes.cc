#include "agent/engine/buildkit/cache_volumes.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/os/files.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// The file that holds a volume's size, in the folder that is its record. The folder's mtime is the
// volume's last use. It also holds an empty file for each job, whose mtime is that job's last use.
constexpr char kSizeFile[] = "size";

constexpr char kHelperVolume[] = "buildml-helper-";

std::string JobFile(const std::string& job) { return Sha256Hex(job).substr(0, 16); }

std::string SharersHash(const std::string& owner, const std::string& repository,
                        const std::string& scope) {
  Sha256 hash;
  hash.UpdateField(owner);
  hash.UpdateField(repository);
  // All unprotected refs share volumes, because whoever can push one can push another.
  hash.UpdateField(scope.starts_with("refs/") ? "refs/" : scope);
  return hash.Finish().substr(0, 32);
}

}  // namespace

std::string VolumePrefix(const std::string& owner, const std::string& repository,
                         const std::string& scope) {
  return absl::StrCat("buildml-builder-", SharersHash(owner, repository, scope), "-");
}

std::string HelperVolumePrefix(const std::string& owner, const std::string& repository,
                               const std::string& scope) {
  return absl::StrCat(kHelperVolume, SharersHash(owner, repository, scope), "-");
}

std::string VolumeToTry(const records::CacheVolumes& volumes, const std::string& job, int tried) {
  if (tried > 0) return absl::StrCat(volumes.prefix(), tried - 1);
  std::string best = volumes.prefix() + "0";
  absl::Time latest = absl::InfinitePast();
  for (const CacheVolume& volume : RecordedVolumes(volumes.records())) {
    const absl::Time used = LastUse(Path(volumes.records()) / volume.name / JobFile(job));
    if (!volume.name.starts_with(volumes.prefix()) || used <= latest) continue;
    best = volume.name;
    latest = used;
  }
  return best;
}

absl::Status RecordVolumeUse(const records::CacheVolumes& volumes, const std::string& name,
                             const std::string& job, std::optional<Bytes> size) {
  const Path folder = Path(volumes.records()) / name;
  RETURN_IF_ERROR(MakeDirectories(folder));
  RETURN_IF_ERROR(WriteFile(folder / JobFile(job), ""));
  if (size) RETURN_IF_ERROR(WriteFile(folder / kSizeFile, absl::StrCat(size->count())));
  MarkUsed(folder / JobFile(job));
  MarkUsed(folder);
  return absl::OkStatus();
}

std::vector<CacheVolume> RecordedVolumes(const Path& records) {
  std::vector<CacheVolume> volumes;
  for (const std::string& name : ListFolder(records).value_or(std::vector<std::string>())) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(ReadFile(records / name / kSizeFile).value_or(""), &size)) size = 0;
    volumes.push_back({name, Bytes(size), LastUse(records / name)});
  }
  std::ranges::sort(volumes, {}, [](const CacheVolume& volume) {
    return std::pair(!volume.name.starts_with(kHelperVolume), volume.last_use);
  });
  return volumes;
}

std::optional<Bytes> ParseCacheSize(absl::string_view usage) {
  const size_t label = usage.rfind("Total:");
  if (label == absl::string_view::npos) return std::nullopt;
  const absl::string_view total = usage.substr(usage.find(':', label) + 1);
  // The units of a size such as "1.5GB", each a thousand of the one before.
  constexpr absl::string_view kUnits = "BkMGTP";
  const size_t unit = total.find_first_of(kUnits);
  double number = 0;
  if (unit == absl::string_view::npos || !absl::SimpleAtod(total.substr(0, unit), &number)) {
    return std::nullopt;
  }
  return Bytes(std::llround(number * std::pow(1000.0, kUnits.find(total[unit]))));
}

}  // namespace buildml::agent
