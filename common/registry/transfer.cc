#include "common/registry/transfer.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::registry {
namespace {

// Wraps `source` so that it fails before its last piece unless the bytes match `blob`'s size and
// digest. A registry thus never gets the whole of a wrong blob.
http::ByteSource Verified(http::ByteSource source, const Descriptor& blob,
                          const std::string& origin) {
  const absl::Status wrong = absl::FailedPreconditionError(absl::StrCat(
      origin, ": the content of the blob ", blob.digest, " does not match its digest and size"));
  return [source = std::move(source), wrong, digest = blob.digest, left = blob.size.count(),
          hash = std::make_shared<Sha256>()]() mutable -> absl::StatusOr<std::string> {
    if (left == 0) return "";
    ASSIGN_OR_RETURN(std::string piece, source());
    hash->Update(piece);
    left -= std::ssize(piece);
    if (piece.empty() || left < 0) return wrong;
    if (left == 0 && "sha256:" + hash->Finish() != digest) return wrong;
    return piece;
  };
}

absl::Status TransferBlob(const Source& from, const Descriptor& blob, Repository& to) {
  ASSIGN_OR_RETURN(const bool there, to.HasBlob(blob.digest));
  if (there) return absl::OkStatus();
  const auto open = [&]() -> absl::StatusOr<http::ByteSource> {
    ASSIGN_OR_RETURN(http::ByteSource source, from.blob(blob.digest));
    return Verified(std::move(source), blob, from.name);
  };
  return to.PutBlob(blob, open, from.mount_from);
}

absl::Status TransferManifest(const Source& from, const std::string& digest, Repository& to,
                              int depth) {
  if (depth > kMostNesting) {
    return absl::FailedPreconditionError(absl::StrCat(from.name, ": indexes nest too deeply"));
  }
  ASSIGN_OR_RETURN(const bool there, to.HasManifest(digest));
  if (there) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Manifest manifest, from.manifest(digest));
  for (const Descriptor& part : manifest.parts) {
    if (manifest.IsIndex() && part.IsManifest()) {
      RETURN_IF_ERROR(TransferManifest(from, part.digest, to, depth + 1));
    } else if (!part.foreign) {
      RETURN_IF_ERROR(TransferBlob(from, part, to));
    }
  }
  return to.PutManifest(manifest, digest);
}

}  // namespace

absl::Status Transfer(const Source& from, const std::string& digest, Repository& to) {
  return TransferManifest(from, digest, to, 0);
}

}  // namespace buildml::registry
