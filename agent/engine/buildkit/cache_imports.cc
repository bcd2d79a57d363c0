#include "agent/engine/buildkit/cache_imports.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

class Lookup {
 public:
  Lookup(const DigestFinder& find, const Note& note) : find_(find), note_(note) {}

  // The digest of the cache at `reference`, asked for only once. Empty if it is missing or cannot
  // be read.
  const std::string& Digest(const std::string& reference) {
    const auto [entry, is_new] = digests_.try_emplace(reference);
    if (is_new) entry->second = Ask(reference);
    return entry->second;
  }

 private:
  std::string Ask(const std::string& reference) {
    const absl::StatusOr<ImageReference> image = ImageReference::Parse(reference);
    if (image.ok() && silent_hosts_.contains(image->host)) return "";
    const absl::StatusOr<std::string> digest = image.ok() ? find_(*image) : image.status();
    if (digest.ok()) return *digest;
    if (absl::IsUnavailable(digest.status())) silent_hosts_.insert(image->host);
    if (!absl::IsNotFound(digest.status()) && !absl::IsCancelled(digest.status())) {
      note_(absl::StrCat("warning: cannot read the build cache ", Printable(reference), ": ",
                         digest.status().message()));
    }
    return "";
  }

  const DigestFinder& find_;
  const Note& note_;
  std::map<std::string, std::string> digests_;
  std::set<std::string> silent_hosts_;
};

}  // namespace

FoundCaches FindCaches(const v1::BakeSpec& bake, const DigestFinder& find, const Note& note) {
  FoundCaches found;
  Lookup lookup(find, note);
  for (const v1::BakeTarget& target : bake.targets()) {
    if (target.cache_imports().empty()) continue;
    std::set<std::string> digests;
    for (const v1::CacheImport& import : target.cache_imports()) {
      const std::string& reference = import.reference();
      const std::string& digest = lookup.Digest(reference);
      if (digest.empty() || !digests.insert(digest).second) continue;
      found.sources[target.name()].push_back(
          absl::StrCat(reference.substr(0, reference.find('@')), "@", digest));
      if (digests.size() > 1) continue;
      (*found.use.mutable_first_imports())[target.name()] = import;
      note(absl::StrCat("the target ", target.name(), " reads build caches, the first being ",
                        reference, " (", import.rung(), ")"));
    }
    if (digests.empty()) note("the target " + target.name() + " found no build cache to import");
  }
  return found;
}

}  // namespace buildml::agent
