// The names of the compiler cache's entries and leases.

#ifndef LAUNCHER_INPUTS_KEY_H_
#define LAUNCHER_INPUTS_KEY_H_

#include <string>

#include "common/base/digest.h"
#include "launcher/parse/words.h"

namespace buildml::launcher {

// Raising it makes every stored entry a miss. Do so whenever a key comes to cover more, or an entry
// changes its meaning.
inline constexpr char kKeyFormat[] = "1";

class Key {
 public:
  // `kind` keeps apart keys that are made of the same parts.
  explicit Key(absl::string_view kind) { Add(kKeyFormat).Add(kind); }

  Key& Add(absl::string_view part) {
    hash_.UpdateField(part);
    return *this;
  }
  Key& AddAll(const Words& parts) {
    Add(std::to_string(parts.size()));
    for (const std::string& part : parts) Add(part);
    return *this;
  }
  std::string Finish() { return hash_.Finish(); }

 private:
  Sha256 hash_;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_INPUTS_KEY_H_
