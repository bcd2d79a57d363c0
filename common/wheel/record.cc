#include "common/wheel/record.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::wheel {
namespace {

constexpr size_t kLongestRow = 8192;

// The fields of the row that `text` starts with. `length` becomes the bytes that the row takes.
// Nothing if a quote is left open.
std::optional<std::vector<std::string>> SplitRow(absl::string_view text, size_t& length) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (length = 0; length < text.size();) {
    const char c = text[length++];
    if (quoted && c == '"') {
      quoted = length < text.size() && text[length] == '"';
      if (quoted) fields.back() += text[length++];
    } else if (!quoted && c == '"' && fields.back().empty()) {
      quoted = true;
    } else if (!quoted && c == ',') {
      fields.emplace_back();
    } else if (!quoted && c == '\n') {
      break;
    } else if (quoted || c != '\r' || text.substr(length, 1) != "\n") {
      fields.back() += c;
    }
  }
  if (quoted) return std::nullopt;
  return fields;
}

std::optional<RecordRow> ToRow(std::vector<std::string>& fields) {
  if (fields.size() != 3 || !std::ranges::all_of(fields[1], absl::ascii_isgraph) ||
      !std::ranges::all_of(fields[2], absl::ascii_isdigit)) {
    return std::nullopt;
  }
  RecordRow row{.path = std::move(fields[0]), .hash = std::move(fields[1])};
  // Drops Base64 padding. RECORD should have none, but a padded digest is still the right digest.
  if (row.hash.ends_with('=')) row.hash.erase(row.hash.find_last_not_of('=') + 1);
  if (!fields[2].empty() && !absl::SimpleAtoi(fields[2], &row.size.emplace())) return std::nullopt;
  return row;
}

}  // namespace

absl::Status ReadRecord(Cursor& cursor, const std::function<void(RecordRow)>& take) {
  for (int64_t line = 1; !cursor.Peek(1).empty(); ++line) {
    size_t length = 0;
    std::optional<std::vector<std::string>> fields =
        SplitRow(cursor.Peek(kLongestRow).substr(0, kLongestRow), length);
    RETURN_IF_ERROR(cursor.status());
    cursor.Skip(length);
    std::optional<RecordRow> row = fields && length < kLongestRow ? ToRow(*fields) : std::nullopt;
    if (!row) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", line, " of RECORD is not PATH,HASH,SIZE"));
    }
    take(*std::move(row));
  }
  return cursor.status();
}

std::optional<RecordHasher> RecordHasher::Like(absl::string_view hash) {
  constexpr std::pair<const char*, const char*> kAlgorithms[] = {
      {"sha256", "SHA256"},      {"sha384", "SHA384"},      {"sha512", "SHA512"},
      {"sha3_256", "SHA3-256"},  {"sha3_384", "SHA3-384"},  {"sha3_512", "SHA3-512"},
      {"blake2b", "BLAKE2b512"}, {"blake2s", "BLAKE2s256"},
  };
  for (const auto& [name, openssl_name] : kAlgorithms) {
    if (hash.substr(0, hash.find('=')) == name) return RecordHasher(name, openssl_name);
  }
  return std::nullopt;
}

RecordHasher::RecordHasher(absl::string_view algorithm, const char* openssl_name)
    : algorithm_(algorithm), context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  BUILDML_CHECK(context_ != nullptr &&
                EVP_DigestInit_ex(context_.get(), EVP_get_digestbyname(openssl_name), nullptr) ==
                    1);
}

void RecordHasher::Update(absl::string_view bytes) {
  BUILDML_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string RecordHasher::Finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  BUILDML_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), &size) == 1);
  return absl::StrCat(algorithm_, "=",
                      absl::WebSafeBase64Escape({reinterpret_cast<char*>(digest.data()), size}));
}

}  // namespace buildml::wheel
