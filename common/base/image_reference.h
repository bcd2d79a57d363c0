// Names of container images.

#ifndef COMMON_BASE_IMAGE_REFERENCE_H_
#define COMMON_BASE_IMAGE_REFERENCE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml {

// [HOST[:PORT]/]NAME[:TAG][@sha256:HEX]
struct ImageReference {
  static absl::StatusOr<ImageReference> Parse(absl::string_view text);

  // "docker.io/library/python" for "python:3.12".
  std::string Repository() const;
  // "docker.io/library/python:3.12": the one spelling of its tag.
  std::string FullTag() const { return Repository() + ":" + tag; }
  // Whether an engine's image named `other` is the one meant. A name without a host is the same
  // as that name under "localhost", where Podman puts what it builds, and under "docker.io".
  bool Names(const ImageReference& other) const;

  std::string host;  // Empty when not written.
  std::string name;
  std::string tag;  // "latest" when neither a tag nor a digest is written.
  std::string digest;
};

}  // namespace buildml

#endif  // COMMON_BASE_IMAGE_REFERENCE_H_
