#include "common/wheel/pairing.h"

#include <array>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/wheel/name.h"

namespace buildml::wheel {
namespace {

constexpr size_t kPairingRounds = 7;
// For each round of pairing, the text that two wheels must share. Later rounds ask for less.
using Likenesses = std::array<std::string, kPairingRounds>;

Likenesses LikenessesOf(const std::string& path) {
  const size_t start = path.rfind('/') + 1;
  const absl::StatusOr<FileName> name = FileName::Parse(path.substr(start));
  Likenesses likenesses;
  likenesses.fill("/" + path);
  if (!name.ok()) return likenesses;
  const std::string folder = path.substr(0, start);
  const std::string& version = name->version.text();
  const std::string local = name->version.is_local() ? version.substr(version.find('+')) : "";
  const std::string python = absl::StrCat(name->project, " ", name->python, " ", name->abi);
  const std::string tags = absl::StrCat(python, " ", name->platform, " ", name->variant, " ");
  return {path,         tags + local + "/" + folder, tags + local, tags + folder, tags, python,
          name->project};
}

std::vector<Likenesses> LikenessesOf(const std::vector<std::string>& paths) {
  std::vector<Likenesses> all;
  all.reserve(paths.size());
  for (const std::string& path : paths) all.push_back(LikenessesOf(path));
  return all;
}

}  // namespace

std::vector<std::optional<size_t>> PairWheels(const std::vector<std::string>& before,
                                              const std::vector<std::string>& after) {
  const std::vector<Likenesses> older = LikenessesOf(before);
  const std::vector<Likenesses> newer = LikenessesOf(after);
  std::vector<std::optional<size_t>> counterparts(after.size());
  std::vector<bool> taken(before.size());
  for (size_t round = 0; round < kPairingRounds; ++round) {
    struct Group {
      std::vector<size_t> before;
      std::vector<size_t> after;
    };
    std::map<std::string, Group> groups;
    for (size_t i = 0; i < before.size(); ++i) {
      if (!taken[i]) groups[older[i][round]].before.push_back(i);
    }
    for (size_t i = 0; i < after.size(); ++i) {
      if (!counterparts[i]) groups[newer[i][round]].after.push_back(i);
    }
    for (const auto& [likeness, group] : groups) {
      // With more on one side, there is no telling which of them is the odd one.
      if (group.before.size() != group.after.size()) continue;
      for (size_t i = 0; i < group.after.size(); ++i) {
        counterparts[group.after[i]] = group.before[i];
        taken[group.before[i]] = true;
      }
    }
  }
  return counterparts;
}

}  // namespace buildml::wheel
