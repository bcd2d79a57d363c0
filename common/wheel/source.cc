#include "common/wheel/source.h"

#include "common/base/file.h"
#include "common/base/status.h"

namespace buildml::wheel {

absl::StatusOr<Source> FileSource(int fd) {
  ASSIGN_OR_RETURN(const int64_t size, FileSize(fd));
  return Source{.size = size,
                .read = [fd](int64_t offset, size_t count) { return ReadAt(fd, offset, count); }};
}

}  // namespace buildml::wheel
