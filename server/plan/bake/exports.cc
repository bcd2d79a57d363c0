#include "server/plan/bake/exports.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/image_reference.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/pipeline/images.h"

namespace buildml::server {
namespace {

using Strings = std::vector<std::string>;

std::string Take(Attributes& attributes, const std::string& key) {
  auto node = attributes.extract(key);
  return node ? std::move(node.mapped()) : "";
}

bool TakeFlag(Attributes& attributes, const std::string& key) {
  bool flag = false;
  return absl::SimpleAtob(Take(attributes, key), &flag) && flag;
}

// Copies to `kept` the attributes that only affect the bytes written, and those named in `more`.
// Each of the others gets a warning.
void Keep(const Attributes& attributes, const std::set<std::string>& more,
          google::protobuf::Map<std::string, std::string>& kept, Strings& warnings) {
  const std::set<std::string> harmless = {"compression",  "compression-level", "force-compression",
                                          "oci-artifact", "oci-mediatypes",    "rewrite-timestamp"};
  for (const auto& [key, value] : attributes) {
    if (harmless.contains(key) || more.contains(key) || key.starts_with("annotation")) {
      kept[key] = value;
    } else {
      warnings.push_back(absl::StrCat("the exporter setting ", Quote(key), " is left out"));
    }
  }
}

absl::Status AddImage(Strings names, Attributes output, EvaluatedTarget& evaluated,
                      Strings& warnings) {
  // As in buildx, a target's tags take the place of an output's name.
  const std::string name = Take(output, "name");
  if (names.empty()) names = absl::StrSplit(name, ',', absl::SkipEmpty());
  if (names.empty()) return Refusal("its image has nowhere to go; give it tags");
  const bool by_digest = TakeFlag(output, "push-by-digest");
  for (const std::string& written : names) {
    WorkBudget::Checkpoint();
    ASSIGN_OR_RETURN(const std::string tag, pipeline::ParseTag(written));
    if (evaluated.target.repository().empty()) {
      evaluated.target.set_repository(tag.substr(0, tag.rfind(':')));
    }
    if (!by_digest && std::ranges::count(evaluated.tags, tag) == 0) evaluated.tags.push_back(tag);
  }
  // The attributes dropped here are about a local image store, which the image never enters.
  for (const char* key : {"name-canonical", "unpack", "store"}) output.erase(key);
  Keep(output, {}, *evaluated.target.mutable_image_attributes(), warnings);
  return absl::OkStatus();
}

absl::Status AddFiles(const std::string& type, const Strings& tags, Attributes output,
                      v1::BakeTarget& target, Strings& warnings) {
  if (output["dest"].empty()) return Refusal("its ", type, " output needs a \"dest\"");
  ASSIGN_OR_RETURN(output["dest"], WorkspacePath(output["dest"]));
  const bool is_folder = type == "local" || (output.contains("tar") && output["tar"] == "false");
  if (output["dest"] == "." && !is_folder) {
    return Refusal("its ", type, " output is a file, and \".\" is no name for one");
  }
  if ((type == "oci" || type == "docker") && !tags.empty()) {
    output["name"] = absl::StrJoin(tags, ",");
  }
  output["type"] = type;
  Keep(output, {"type", "dest", "name", "tar", "platform-split"},
       *target.add_file_outputs()->mutable_attributes(), warnings);
  return absl::OkStatus();
}

// The image that a cache entry names; nullopt, after a warning, unless that is in a registry.
std::optional<ImageReference> CacheImage(const char* list, Attributes entry, Strings& warnings) {
  if (entry["type"] != "registry") {
    warnings.push_back(absl::StrCat("a ", list, " entry of type ", Quote(entry["type"]),
                                    " is left out: caches are kept only in registries"));
    return std::nullopt;
  }
  absl::StatusOr<ImageReference> image = ImageReference::Parse(entry["ref"]);
  if (image.ok()) return *std::move(image);
  warnings.push_back(absl::StrCat("a ", list, " entry is left out: ", image.status().message()));
  return std::nullopt;
}

}  // namespace

absl::Status SetOutputs(const Strings& tags, std::vector<Attributes> outputs,
                        EvaluatedTarget& evaluated, Strings& warnings) {
  if (outputs.empty() && !tags.empty()) outputs.push_back({{"type", "registry"}});
  for (Attributes& output : outputs) {
    const std::string type = Take(output, "type");
    if (type == "registry") output.try_emplace("push", "true");
    const bool push = TakeFlag(output, "push");
    const bool is_image = type == "registry" || type == "image";
    if (is_image && push) {
      RETURN_IF_ERROR(AddImage(tags, std::move(output), evaluated, warnings));
    } else if (type == "docker" && !output.contains("dest")) {
      warnings.emplace_back(
          "its image is built but not kept, as type=docker only loads it into the builder; "
          "type=registry pushes it, and a \"dest\" keeps it as a file");
    } else if (type == "local" || type == "tar" || type == "oci" || type == "docker") {
      RETURN_IF_ERROR(AddFiles(type, tags, std::move(output), evaluated.target, warnings));
    } else if (is_image) {
      warnings.emplace_back("its image is built but not kept, as the output lacks push=true");
    } else if (type != "cacheonly") {
      return Refusal("the output type ", Quote(type), " is not supported");
    }
  }
  return absl::OkStatus();
}

void SetCaches(const std::vector<Attributes>& imports, const std::vector<Attributes>& exports,
               v1::BakeTarget& target, Strings& warnings) {
  std::set<std::string> imported;
  for (const Attributes& entry : imports) {
    const std::optional<ImageReference> image = CacheImage("cache-from", entry, warnings);
    if (!image) continue;
    const std::string reference =
        image->digest.empty() ? image->FullTag() : image->Repository() + "@" + image->digest;
    if (!imported.insert(reference).second) continue;
    v1::CacheImport& import = *target.add_cache_imports();
    import.set_reference(reference);
    import.set_rung("file");
  }
  for (Attributes entry : exports) {
    if (entry["type"] == "inline") {
      (*target.add_cache_exports()->mutable_attributes())["type"] = "inline";
      continue;
    }
    const std::optional<ImageReference> image = CacheImage("cache-to", entry, warnings);
    if (!image) continue;
    if (!image->digest.empty()) {
      warnings.emplace_back("a cache-to entry is left out: a digest cannot be written to");
      continue;
    }
    entry["ref"] = image->FullTag();
    Keep(entry, {"type", "ref", "mode", "image-manifest", "ignore-error"},
         *target.add_cache_exports()->mutable_attributes(), warnings);
  }
}

}  // namespace buildml::server
