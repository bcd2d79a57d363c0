// Finds the images that one stage of a Dockerfile is built from.

#ifndef SERVER_PLAN_BAKE_BASE_IMAGES_H_
#define SERVER_PLAN_BAKE_BASE_IMAGES_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/plan/bake/dockerfile.h"

namespace buildml::server {

struct BuildRequest {
  std::string stage;  // Empty means the last stage.
  std::map<std::string, std::string> arguments;
  std::vector<std::string> platforms;  // Empty: the host's own.
  std::set<std::string> contexts;
};

struct BaseImages {
  // Each image as written, with the indices of the stages whose FROM names it.
  std::map<std::string, std::set<size_t>> images;
  // The request's named contexts that are used.
  std::set<std::string> contexts;
};

// The name of the context that BuildKit takes in place of an image or a stage.
std::string ContextName(absl::string_view image);

absl::StatusOr<BaseImages> FindBaseImages(const Dockerfile& file, const BuildRequest& request);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_BASE_IMAGES_H_
