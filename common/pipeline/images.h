// Reads the keys that make and move images: `bake`, `commit_image` and `mirror`.

#ifndef COMMON_PIPELINE_IMAGES_H_
#define COMMON_PIPELINE_IMAGES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

// Parses a tag to write into "host/name:tag". A name without a tag gets "latest".
absl::StatusOr<std::string> ParseTag(absl::string_view text);

// Reads a job's `bake` key, except for its `vars`.
Bake ReadBake(const Field& field);
CommitImage ReadCommitImage(const Field& field);
Mirror ReadMirror(const Field& field);

// Whether a list has no unknown item.
bool AllKnown(const Field& field);

struct WrittenTag {
  std::string tag;
  Location at;
};

// The tags in a job's evaluated keys, but for those that are unknown or wrong.
std::vector<WrittenTag> TagsIn(const Value& settings, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_IMAGES_H_
