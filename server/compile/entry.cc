#include "server/compile/entry.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/digest.h"
#include "server/access/policy/scope.h"

namespace buildml::server::compile {
namespace {

// An id is "NAME-rREPOSITORY-sSCOPE-G": three hashes of this many digits, and the group's letter.
constexpr size_t kHashDigits = 32;
constexpr absl::string_view kGroupLetters = "fbp";

std::string ShortHash(const std::string& text) { return Sha256Hex(text).substr(0, kHashDigits); }
std::string RepositoryPart(const std::string& repository) { return "-r" + ShortHash(repository); }
std::string ScopePart(const std::string& scope) { return "-s" + ShortHash(scope); }

ScopeGroup GroupOf(const std::string& scope) {
  const Trust trust = TrustOf(scope);
  if (trust == Trust::kProtected) return ScopeGroup::kProtected;
  return trust == Trust::kFork ? ScopeGroup::kForks : ScopeGroup::kBranches;
}

bool IsEntryId(absl::string_view id) {
  const std::vector<absl::string_view> parts = absl::StrSplit(id, '-');
  const auto is_hash_after = [](absl::string_view letter, absl::string_view part) {
    return absl::StartsWith(part, letter) && IsHex(part.substr(letter.size()), kHashDigits);
  };
  return parts.size() == 4 && IsHex(parts[0], kHashDigits) && is_hash_after("r", parts[1]) &&
         is_hash_after("s", parts[2]) && parts[3].size() == 1 &&
         absl::StrContains(kGroupLetters, parts[3]);
}

}  // namespace

std::string EntryId(const std::string& repository, const std::string& scope,
                    const std::string& name) {
  return absl::StrCat(ShortHash(name), RepositoryPart(repository), ScopePart(scope), "-",
                      kGroupLetters.substr(static_cast<size_t>(GroupOf(scope)), 1));
}

std::optional<Entry> Entry::FromPath(absl::string_view path) {
  const std::vector<std::string> parts = absl::StrSplit(path, absl::ByAnyChar("/."));
  Entry entry;
  int64_t micros = 0;
  if (parts.size() != 5 || !IsEntryId(parts[1]) || !absl::SimpleAtoi(parts[2], &micros) ||
      !absl::SimpleAtoi(parts[3], &entry.size) || entry.size < 0 || !IsSha256(parts[4])) {
    return std::nullopt;
  }
  entry.id = parts[1];
  entry.written = absl::FromUnixMicros(micros);
  entry.sha256 = parts[4];
  if (entry.Path() != path) return std::nullopt;
  return entry;
}

std::string Entry::Path() const {
  return absl::StrCat(id.substr(0, 2), "/", id, ".", absl::ToUnixMicros(written), ".", size, ".",
                      sha256);
}

ScopeGroup Entry::Group() const { return static_cast<ScopeGroup>(kGroupLetters.find(id.back())); }

EntryFilter::EntryFilter(const std::string& repository, const std::string& scope)
    : text_((repository.empty() ? "" : RepositoryPart(repository)) +
            (scope.empty() ? "" : ScopePart(scope))) {}

bool EntryFilter::Selects(absl::string_view id) const { return absl::StrContains(id, text_); }

}  // namespace buildml::server::compile
