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

  // The host and name with defaults filled in: "docker.io/library/python" for "python:3.12".
  std::string Repository() const;
  // The canonical repository and tag, such as "docker.io/library/python:3.12".
  std::string FullTag() const { return Repository() + ":" + tag; }
  // Whether this reference means the image that a container engine lists as `other`. A name without
  // a host matches that name under "docker.io", and under "localhost", where Podman puts what it
  // builds.
  bool Names(const ImageReference& other) const;

  std::string host;  // Empty when not written.
  std::string name;
  std::string tag;  // "latest" when neither a tag nor a digest is written.
  std::string digest;
};

}  // namespace buildml

#endif  // COMMON_BASE_IMAGE_REFERENCE_H_
