#include "server/footprint/delta.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <zstd.h>

#include <algorithm>
#include <bit>

#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

// SQLite's own limit for a blob.
constexpr uint64_t kLargestValue = 1'000'000'000;

int BitsFor(size_t size) { return static_cast<int>(std::bit_width(size)); }

}  // namespace

std::shared_ptr<const SharedPart> SharedPart::Of(absl::string_view bytes) {
  return std::make_shared<const SharedPart>(SharedPart{Sha256Hex(bytes), MakeDelta(bytes, "")});
}

std::string MakeDelta(absl::string_view bytes, absl::string_view base) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  if (!base.empty()) {
    // With the level's own window and table, the start of a large base would be out of reach.
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog,
                           std::clamp(BitsFor(base.size() + bytes.size()), 10, 27));
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_hashLog,
                           std::clamp(BitsFor(base.size()) - 2, 10, 22));
    ZSTD_CCtx_refPrefix(context.get(), base.data(), base.size());
  }
  std::string delta(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size =
      ZSTD_compress2(context.get(), delta.data(), delta.size(), bytes.data(), bytes.size());
  BUILDML_CHECK(ZSTD_isError(size) == 0);
  return delta.substr(0, size);
}

absl::StatusOr<std::string> ApplyDelta(absl::string_view delta, absl::string_view base) {
  const uint64_t size = ZSTD_getFrameContentSize(delta.data(), delta.size());
  if (size <= kLargestValue) {
    const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                       ZSTD_freeDCtx);
    if (!base.empty()) ZSTD_DCtx_refPrefix(context.get(), base.data(), base.size());
    std::string bytes(size, '\0');
    if (ZSTD_decompressDCtx(context.get(), bytes.data(), size, delta.data(), delta.size()) ==
        size) {
      return bytes;
    }
  }
  return absl::DataLossError("the database holds a damaged record");
}

std::string SerializeInOrder(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  return bytes;
}

}  // namespace buildml::server
