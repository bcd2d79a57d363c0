// Pinning a target's base images.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/plan/bake/bake.h"
#include "server/plan/bake/base_images.h"
#include "server/plan/bake/dockerfile.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {
namespace {

using Json = nlohmann::json;

constexpr char kImageScheme[] = "docker-image://";
constexpr size_t kMostImages = 200;

BuildRequest RequestOf(const Json& definition) {
  BuildRequest request{.stage = definition.value("target", ""),
                       .platforms = definition.value("platforms", std::vector<std::string>()),
                       .contexts = {kInputsContext}};
  const Json arguments = definition.value("args", Json::object());
  for (const auto& [name, value] : arguments.items()) {
    if (value.is_string()) request.arguments[name] = value.get<std::string>();
  }
  const Json contexts = definition.value("contexts", Json::object());
  for (const auto& context : contexts.items()) request.contexts.insert(context.key());
  return request;
}

absl::Status PinContexts(const BaseImages& found, const ImagePinner& pin, Json& definition) {
  if (!definition.contains("contexts")) return absl::OkStatus();
  for (const auto& [name, value] : definition["contexts"].items()) {
    const auto written = value.get<std::string>();
    absl::string_view image = written;
    // A context named "NAME::PLATFORM" replaces NAME on one platform, and one named "context"
    // replaces the main context, so both count as used.
    const bool used =
        found.contexts.contains(name) || absl::StrContains(name, "::") || name == "context";
    if (!used || !absl::ConsumePrefix(&image, kImageScheme)) continue;
    ASSIGN_OR_RETURN(const std::string pinned, pin(std::string(image)));
    value = kImageScheme + pinned;
  }
  return absl::OkStatus();
}

absl::Status PinSyntax(const Dockerfile& file, const BuildRequest& request, const ImagePinner& pin,
                       Json& definition) {
  const auto given = request.arguments.find("BUILDKIT_SYNTAX");
  const std::string syntax = given == request.arguments.end() ? file.syntax : given->second;
  const std::string image = syntax.substr(0, syntax.find(' '));
  // "dockerfile.v0" is BuildKit's built-in frontend, not an image to pin.
  if (image.empty() || image == "dockerfile.v0") return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string pinned, pin(image));
  definition["args"]["BUILDKIT_SYNTAX"] = pinned + syntax.substr(image.size());
  return absl::OkStatus();
}

// Puts `image` in the stage's FROM, and leaves every other line where it was.
void ReplaceBase(const Dockerfile::Stage& stage, const std::string& image,
                 std::vector<std::string>& lines) {
  std::vector<std::string> words = {"FROM"};
  words.insert(words.end(), stage.flags.begin(), stage.flags.end());
  words.push_back(image);
  if (!stage.name.empty()) words.insert(words.end(), {"AS", stage.name});
  std::fill(lines.begin() + stage.line, lines.begin() + stage.last_line, "");
  lines[stage.line - 1] = absl::StrJoin(words, " ");
}

absl::Status Pin(const std::string& text, const ImagePinner& pin, Json& definition) {
  ASSIGN_OR_RETURN(const Dockerfile file, Dockerfile::Parse(text));
  const BuildRequest request = RequestOf(definition);
  ASSIGN_OR_RETURN(const BaseImages found, FindBaseImages(file, request));
  if (found.images.size() > kMostImages) return Refusal("it uses over ", kMostImages, " images");
  RETURN_IF_ERROR(PinContexts(found, pin, definition));
  RETURN_IF_ERROR(PinSyntax(file, request, pin, definition));
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  std::set<size_t> replaced;
  for (const auto& [image, stages] : found.images) {
    ASSIGN_OR_RETURN(const std::string pinned, pin(image));
    const std::string name = ContextName(image);
    if (std::ranges::count(file.stages, name, &Dockerfile::Stage::name) == 0) {
      definition["contexts"][name] = kImageScheme + pinned;
      continue;
    }
    // A stage has the image's name, as in "FROM node AS node", so a named context would replace the
    // whole stage with its steps. Rewrites the FROM lines instead.
    bool replaceable = !stages.empty() && IsUtf8(text);
    for (const size_t index : stages) {
      WorkBudget::Checkpoint();
      replaceable = replaceable && replaced.insert(index).second;
      ReplaceBase(file.stages[index], pinned, lines);
    }
    if (!replaceable) {
      return Refusal("the image ", Quote(image), " cannot be pinned while a stage is named ",
                     Quote(name), " too; rename the stage");
    }
  }
  if (!replaced.empty()) definition["dockerfile-inline"] = absl::StrJoin(lines, "\n");
  return absl::OkStatus();
}

}  // namespace

absl::Status PinBaseImages(v1::BakeTarget& target, const pipeline::FileReader& read,
                           const ImagePinner& pin) {
  Json definition = Json::parse(target.definition(), nullptr, /*allow_exceptions=*/false);
  BUILDML_CHECK(definition.is_object());
  std::string name = "dockerfile-inline";
  absl::StatusOr<std::string> text = definition.value(name, "");
  if (text->empty()) {
    ASSIGN_OR_RETURN(name, WorkspacePath(definition.value("dockerfile", "Dockerfile"),
                                         definition.value("context", ".")));
    text = read(name);
  }
  const absl::Status status = text.ok() ? Pin(*text, pin, definition) : text.status();
  if (!status.ok()) return Annotate(status, Printable(name));
  target.set_definition(definition.dump(-1, ' ', false, Json::error_handler_t::replace));
  return absl::OkStatus();
}

}  // namespace buildml::server
