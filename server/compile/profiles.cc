#include "server/compile/profiles.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::server::compile {
namespace {

// A profile is stored as its calls, each after its length in this many decimal digits, so that it
// can be read a part at a time.
constexpr size_t kLengthDigits = 5;
constexpr Bytes kLargestCall = KiB(64);
constexpr Bytes kLargestProfile = MiB(64);
constexpr Bytes kProfilePiece = KiB(256);

std::string ProfileName(const std::string& attempt_id) { return "profiles/" + attempt_id; }

// Takes the whole calls from the start of `bytes`.
absl::StatusOr<v1::CompileProfile> TakeCalls(std::string& bytes) {
  v1::CompileProfile profile;
  absl::string_view rest = bytes;
  while (rest.size() >= kLengthDigits) {
    uint32_t length = 0;
    const bool has_length = absl::SimpleAtoi(rest.substr(0, kLengthDigits), &length);
    if (has_length && rest.size() < kLengthDigits + length) break;
    if (!has_length || !profile.add_calls()->ParseFromArray(rest.data() + kLengthDigits,
                                                            static_cast<int>(length))) {
      return absl::DataLossError("the profile is damaged");
    }
    rest.remove_prefix(kLengthDigits + length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return profile;
}

}  // namespace

absl::Status WriteProfile(Store& store, const View& view, const std::string& attempt_id,
                          const std::function<absl::StatusOr<bool>(v1::CompileProfile&)>& next) {
  ASSIGN_OR_RETURN(const auto writer, store.Write(view, ProfileName(attempt_id), std::nullopt));
  Bytes total;
  while (true) {
    v1::CompileProfile part;
    ASSIGN_OR_RETURN(const bool more, next(part));
    if (!more) return writer->Commit();
    std::string bytes;
    for (const v1::CompileCall& call : part.calls()) {
      const std::string record = call.SerializeAsString();
      total += Bytes(std::ssize(record) + int64_t{kLengthDigits});
      if (Bytes(std::ssize(record)) > kLargestCall || total > kLargestProfile) {
        return absl::ResourceExhaustedError(
            absl::StrCat("a profile may hold up to ", FormatBytes(kLargestProfile),
                         ", and each of its calls ", FormatBytes(kLargestCall)));
      }
      absl::StrAppend(&bytes, absl::Dec(record.size(), absl::kZeroPad5), record);
    }
    RETURN_IF_ERROR(writer->Append(bytes));
  }
}

absl::Status ReadProfile(Store& store, const View& view, const std::string& attempt_id,
                         const std::function<absl::Status(v1::CompileProfile)>& send) {
  const absl::StatusOr<Hit> hit =
      store.Read(view, ProfileName(attempt_id), [](const std::string&) { return true; });
  if (absl::IsNotFound(hit.status())) {
    return absl::NotFoundError("the attempt sent no profile, or its profile has been evicted");
  }
  RETURN_IF_ERROR(hit.status());
  std::string unparsed;
  for (int64_t offset = 0; offset < hit->size;) {
    ASSIGN_OR_RETURN(const std::string piece, hit->ReadAt(offset, kProfilePiece.count()));
    offset += std::ssize(piece);
    unparsed += piece;
    ASSIGN_OR_RETURN(v1::CompileProfile part, TakeCalls(unparsed));
    RETURN_IF_ERROR(send(std::move(part)));
  }
  return absl::OkStatus();
}

}  // namespace buildml::server::compile
