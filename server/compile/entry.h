// What is known of one entry. All of it is in the name of the file or object that holds its bytes,
// so that a listing is enough to find every entry again.

#ifndef SERVER_COMPILE_ENTRY_H_
#define SERVER_COMPILE_ENTRY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml::server::compile {

// The groups of scopes that each have a share of the budget, in the order in which they give way.
// kBranches has every scope that is neither protected nor a fork's.
enum class ScopeGroup : uint8_t { kForks, kBranches, kProtected };
inline constexpr size_t kScopeGroups = 3;

// Identifies a name within a repository and a scope. It is made of their hashes, so it is short and
// safe in a path whatever they hold.
std::string EntryId(const std::string& repository, const std::string& scope,
                    const std::string& name);

struct Entry {
  // The entry that is stored under `path`, or nullopt if Path could not have returned it.
  static std::optional<Entry> FromPath(absl::string_view path);

  // A folder, "/" and a file name. Each write has another, so stored bytes are never changed.
  std::string Path() const;
  ScopeGroup Group() const;

  std::string id;
  // In whole microseconds.
  absl::Time written;
  int64_t size = 0;
  std::string sha256;
};

// Selects the entries of a repository, a scope or both.
class EntryFilter {
 public:
  // An empty `repository` or `scope` selects every one.
  EntryFilter(const std::string& repository, const std::string& scope);
  static EntryFilter FromText(std::string text) { return EntryFilter(std::move(text)); }

  // Safe in a file name.
  const std::string& text() const { return text_; }
  bool Selects(absl::string_view id) const;

 private:
  explicit EntryFilter(std::string text) : text_(std::move(text)) {}

  // The part that each selected id has.
  std::string text_;
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ENTRY_H_
