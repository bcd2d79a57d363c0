#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/git/lfs_pointer.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzLfsPointer(absl::string_view input) {
  const std::optional<git::LfsPointer> pointer = git::ParseLfsPointer(input);
  if (!pointer) return false;
  // The digest becomes a file's name.
  BUILDML_CHECK(IsSha256(pointer->oid) && pointer->size >= 0);
  return true;
}

}  // namespace

Target LfsPointerTarget() {
  const std::string digest(64, 'a');
  return {"lfs_pointer",
          FuzzLfsPointer,
          {absl::StrCat("version https://git-lfs.github.com/spec/v1\noid sha256:", digest,
                        "\nsize 12\n"),
           absl::StrCat("version https://hawser.github.com/spec/v1\r\next-0-zip sha256:", digest,
                        "\r\noid sha256:", digest, "\r\nsize 0\r\n")}};
}

}  // namespace buildml::fuzz
