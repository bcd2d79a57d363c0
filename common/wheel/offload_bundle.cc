#include "common/wheel/offload_bundle.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/wheel/cursor.h"
#include "common/wheel/gpu_arch.h"

namespace buildml::wheel {
namespace {

constexpr size_t kLargestTargetList = 32 << 10;
constexpr uint64_t kMostTargets = 256;
constexpr uint64_t kZlibMethod = 0;
constexpr uint64_t kZstdMethod = 1;

// Adds the architecture in an id such as "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-". The host's entry
// adds nothing.
void AddTarget(absl::string_view id, std::set<std::string>& code) {
  const size_t at = std::min(id.find("-gfx"), id.find("-amdgcnspirv"));
  if (at == absl::string_view::npos) return;
  const absl::StatusOr<std::vector<std::string>> archs = ParseGpuArchs(id.substr(at + 1, 64));
  if (archs.ok() && archs->size() == 1) code.insert(archs->front());
}

// UnpackZlibStart and UnpackZstdStart return up to kLargestTargetList bytes from the start of the
// data; empty after a decompression error.
std::string UnpackZlibStart(absl::string_view packed) {
  std::string out(kLargestTargetList, '\0');
  uLongf size = out.size();
  const int result = uncompress(reinterpret_cast<Bytef*>(out.data()), &size,
                                reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  // Z_BUF_ERROR means that there is more than was asked for.
  out.resize(result == Z_OK || result == Z_BUF_ERROR ? size : 0);
  return out;
}

std::string UnpackZstdStart(absl::string_view packed) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                   ZSTD_freeDCtx);
  BUILDML_CHECK(context != nullptr);
  std::string out(kLargestTargetList, '\0');
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  ZSTD_outBuffer output{out.data(), out.size(), 0};
  const size_t result = ZSTD_decompressStream(context.get(), &output, &input);
  out.resize(ZSTD_isError(result) != 0 ? 0 : output.pos);
  return out;
}

}  // namespace

std::optional<GpuContainer> ReadBundle(absl::string_view head) {
  size_t at = kBundleMagic.size() + 8;
  if (head.size() < at || !absl::StartsWith(head, kBundleMagic)) return std::nullopt;
  const uint64_t count = LoadLittle(head, kBundleMagic.size(), 8);
  if (count > kMostTargets) return std::nullopt;
  GpuContainer bundle;
  for (uint64_t i = 0; i < count; ++i) {
    if (!Fits(at, 24, head.size())) return std::nullopt;
    const uint64_t offset = LoadLittle(head, at, 8);
    const uint64_t size = LoadLittle(head, at + 8, 8);
    const uint64_t id_size = LoadLittle(head, at + 16, 8);
    at += 24;
    if (id_size > 256 || !Fits(at, id_size, head.size()) ||
        !Fits(offset, size, std::numeric_limits<uint64_t>::max())) {
      return std::nullopt;
    }
    if (size > 0) {
      AddTarget(head.substr(at, id_size), bundle.code);
      bundle.size = std::max(bundle.size, offset + size);
    }
    at += id_size;
  }
  bundle.size = std::max<uint64_t>(bundle.size, at);
  return bundle;
}

bool IsPackedBundle(absl::string_view head) {
  if (head.size() < 8 || !absl::StartsWith(head, kPackedBundleMagic)) return false;
  const uint64_t version = LoadLittle(head, 4, 2);
  return version >= 1 && version <= 3 && LoadLittle(head, 6, 2) <= kZstdMethod;
}

std::optional<GpuContainer> ReadPackedBundle(absl::string_view head) {
  if (!IsPackedBundle(head)) return std::nullopt;
  // After the magic number, version and method come the total size (absent in version 1), the
  // unpacked size and a hash.
  const uint64_t version = LoadLittle(head, 4, 2);
  const size_t width = version == 3 ? 8 : 4;
  const size_t unpacked_at = version == 1 ? 8 : 8 + width;
  const size_t header_size = unpacked_at + width + 8;
  if (head.size() < header_size) return std::nullopt;
  const uint64_t total = version == 1 ? header_size : LoadLittle(head, 8, width);
  if (total < header_size) return std::nullopt;
  const absl::string_view packed =
      head.substr(0, version == 1 ? kBundleHeadSize : total).substr(header_size, kBundleHeadSize);
  std::optional<GpuContainer> bundle = ReadBundle(
      LoadLittle(head, 6, 2) == kZlibMethod ? UnpackZlibStart(packed) : UnpackZstdStart(packed));
  if (!bundle || bundle->size > LoadLittle(head, unpacked_at, width)) return std::nullopt;
  bundle->size = total;
  return bundle;
}

}  // namespace buildml::wheel
