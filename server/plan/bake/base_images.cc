#include "server/plan/bake/base_images.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/image_reference.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {
namespace {

constexpr size_t kMostPlatforms = 32;

// Sets the automatic arguments that start with `prefix`.
void SetPlatform(const std::string& prefix, const std::string& platform, BuildArguments& out) {
  std::vector<std::string> parts = absl::StrSplit(absl::AsciiStrToLower(platform), '/');
  if (parts.size() == 1) parts.insert(parts.begin(), "linux");
  parts.resize(3);
  std::string& arch = parts[1];
  std::string& variant = parts[2];
  if (arch == "x86_64" || arch == "x86-64") arch = "amd64";
  if (arch == "aarch64") arch = "arm64";
  if ((arch == "arm64" && variant == "v8") || (arch == "amd64" && variant == "v1")) variant.clear();
  if (arch == "arm" && variant.empty()) variant = "v7";
  out[prefix + "PLATFORM"] = absl::StrCat(parts[0], "/", arch, variant.empty() ? "" : "/", variant);
  out[prefix + "OS"] = parts[0];
  out[prefix + "ARCH"] = arch;
  out[prefix + "VARIANT"] = variant;
}

BuildArguments GlobalArguments(const Dockerfile& file, const BuildRequest& request,
                               const std::string& platform, const std::string& host,
                               ExpansionBudget& budget) {
  BuildArguments arguments;
  SetPlatform("BUILD", host, arguments);
  SetPlatform("TARGET", platform == "local" ? host : platform, arguments);
  for (auto& [name, value] : arguments) {
    if (request.arguments.contains(name)) value = request.arguments.at(name);
  }
  for (const std::string& word : file.arguments) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (request.arguments.contains(name)) {
      arguments.try_emplace(name, request.arguments.at(name));
    } else if (equals != std::string::npos) {
      arguments.insert_or_assign(
          name, ExpandWord(word.substr(equals + 1), arguments, file.escape, budget));
    }
  }
  return arguments;
}

// Follows the stages for one platform.
class Walker {
 public:
  Walker(const Dockerfile& file, const BuildRequest& request, const std::string& platform,
         ExpansionBudget& budget, BaseImages& found)
      : file_(file), request_(request), budget_(budget), found_(found) {
    for (const char* host : {"linux/amd64", "linux/arm64"}) {
      by_host_.push_back(GlobalArguments(file, request, platform, host, budget));
    }
    for (size_t i = 0; i < file.stages.size(); ++i) by_name_[file.stages[i].name].push_back(i);
    by_name_.erase("");
  }

  absl::Status Walk() {
    const size_t count = file_.stages.size();
    const auto first = request_.stage.empty() ? count - 1 : StageNamed(request_.stage, count);
    if (!first) {
      std::vector<std::string> names;
      names.reserve(by_name_.size());
      for (const auto& [name, indices] : by_name_) names.push_back(name);
      return Refusal("it has no stage ", Quote(request_.stage), DidYouMean(request_.stage, names));
    }
    Reach(*first);
    while (!pending_.empty()) {
      WorkBudget::Checkpoint();
      const size_t index = pending_.back();
      pending_.pop_back();
      const Dockerfile::Stage& stage = file_.stages[index];
      if (!stage.name.empty() && UseContext(stage.name)) continue;
      RETURN_IF_ERROR(FollowBase(index));
      RETURN_IF_ERROR(FollowSources(stage.sources));
    }
    return absl::OkStatus();
  }

 private:
  // The index of the last stage named `name` among those before `end`, if any.
  std::optional<size_t> StageNamed(const std::string& name, size_t end) const {
    const auto found = by_name_.find(absl::AsciiStrToLower(name));
    if (found == by_name_.end()) return std::nullopt;
    const auto after = std::ranges::lower_bound(found->second, end);
    return after == found->second.begin() ? std::nullopt : std::optional(*std::prev(after));
  }

  void Reach(size_t index) {
    if (reached_.insert(index).second) pending_.push_back(index);
  }

  bool UseContext(const std::string& name) {
    const std::string context = ContextName(name);
    if (request_.contexts.contains(context)) found_.contexts.insert(context);
    return request_.contexts.contains(context);
  }

  absl::Status FollowBase(size_t index) {
    const Dockerfile::Stage& stage = file_.stages[index];
    const std::string where = absl::StrCat("line ", stage.line, ": FROM ", Printable(stage.base));
    std::set<std::string> names;
    for (const BuildArguments& arguments : by_host_) {
      const absl::StatusOr<std::string> name =
          ExpandWord(stage.base, arguments, file_.escape, budget_);
      if (!name.ok()) return Annotate(name.status(), where);
      names.insert(*name);
    }
    // The building host is not chosen yet, so if the base depends on it, follows the base for each
    // kind of host.
    bool is_image = true;
    for (const std::string& name : names) {
      WorkBudget::Checkpoint();
      if (const std::optional<size_t> base = StageNamed(name, index)) {
        Reach(*base);
        if (built_on_.insert(*base).second) {
          RETURN_IF_ERROR(FollowSources(file_.stages[*base].inherited_sources));
        }
        is_image = false;
      } else if (name == "scratch" || UseContext(name)) {
        is_image = false;
      }
    }
    if (!is_image) return absl::OkStatus();
    const std::string& name = *names.begin();
    if (names.size() > 1) {
      return Refusal(where, ": the image depends on the host that builds it; set \"platforms\", ",
                     "and use the TARGET arguments and not the BUILD ones");
    }
    if (name.empty()) return Refusal(where, ": it comes to nothing; give the argument a value");
    RETURN_IF_ERROR(CheckImage(name, where));
    found_.images[name].insert(index);
    return absl::OkStatus();
  }

  absl::Status FollowSources(const std::vector<Dockerfile::Source>& sources) {
    for (const auto& [name, line] : sources) {
      const std::string where = absl::StrCat("line ", line);
      if (size_t number = 0; absl::SimpleAtoi(name, &number)) {
        if (number >= file_.stages.size()) return Refusal(where, ": there is no stage ", number);
        Reach(number);
      } else if (const std::optional<size_t> stage = StageNamed(name, file_.stages.size())) {
        Reach(*stage);
      } else if (absl::StrContains(name, '$')) {
        return Refusal(where, ": BuildKit fills in no variables in ", Quote(name),
                       "; give the image a stage with FROM … AS, and name that");
      } else if (name != "scratch" && !UseContext(name)) {
        RETURN_IF_ERROR(CheckImage(name, where));
        found_.images.try_emplace(name);
      }
    }
    return absl::OkStatus();
  }

  static absl::Status CheckImage(const std::string& name, const std::string& where) {
    const absl::Status status = ImageReference::Parse(name).status();
    return status.ok() ? status : Annotate(status, where);
  }

  const Dockerfile& file_;
  const BuildRequest& request_;
  ExpansionBudget& budget_;
  BaseImages& found_;
  std::vector<BuildArguments> by_host_;
  std::map<std::string, std::vector<size_t>> by_name_;
  std::set<size_t> reached_;
  std::set<size_t> built_on_;
  std::vector<size_t> pending_;
};

}  // namespace

std::string ContextName(absl::string_view image) {
  if (!absl::ConsumePrefix(&image, "docker.io/")) absl::ConsumePrefix(&image, "index.docker.io/");
  if (std::ranges::count(image, '/') == 1) absl::ConsumePrefix(&image, "library/");
  return std::string(absl::StripSuffix(image, ":latest"));
}

absl::StatusOr<BaseImages> FindBaseImages(const Dockerfile& file, const BuildRequest& request) {
  std::vector<std::string> platforms = request.platforms;
  if (platforms.size() > kMostPlatforms) return Refusal("over ", kMostPlatforms, " platforms");
  if (platforms.empty()) platforms = {"local"};
  BaseImages found;
  ExpansionBudget budget;
  for (const std::string& platform : platforms) {
    RETURN_IF_ERROR(Walker(file, request, platform, budget, found).Walk());
  }
  return found;
}

}  // namespace buildml::server
