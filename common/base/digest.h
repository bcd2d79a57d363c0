// SHA-256 and random names.

#ifndef COMMON_BASE_DIGEST_H_
#define COMMON_BASE_DIGEST_H_

#include <memory>
#include <string>

#include "absl/strings/string_view.h"

struct evp_md_ctx_st;

namespace buildml {

class Sha256 {
 public:
  Sha256();
  void Update(absl::string_view bytes);
  // Adds a length before the bytes, so that no two lists of fields hash alike.
  void UpdateField(absl::string_view bytes);
  // The digest in lower-case hex. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Hex(absl::string_view bytes);

// Whether `text` is exactly `length` lower-case hex digits.
bool IsHex(absl::string_view text, size_t length);
inline bool IsSha256(absl::string_view text) { return IsHex(text, 64); }

// `bytes` bytes from the system's secure generator, in hex.
std::string RandomHex(size_t bytes);

// Compares in a time that does not depend on where the two differ.
bool SecretsEqual(absl::string_view a, absl::string_view b);

}  // namespace buildml

#endif  // COMMON_BASE_DIGEST_H_
