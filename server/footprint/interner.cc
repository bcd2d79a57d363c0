#include "server/footprint/interner.h"

#include "common/base/digest.h"

namespace buildml::server {

SharedStringSet::SharedStringSet(const std::vector<absl::string_view>& members) {
  constexpr size_t kLargestUnshared = 16;
  const auto make = [&members] {
    Set set;
    for (const absl::string_view member : members) set.emplace(member);
    return set;
  };
  if (members.size() <= kLargestUnshared) {
    members_ = std::make_shared<const Set>(make());
    return;
  }
  static auto* const kSets = new Interner<Set>();
  Sha256 hash;
  for (const absl::string_view member : members) hash.UpdateField(member);
  members_ = kSets->Get(hash.Finish(), make);
}

}  // namespace buildml::server
