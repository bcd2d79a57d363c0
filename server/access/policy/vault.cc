#include "server/access/policy/vault.h"

#include <openssl/evp.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/http/signing.h"
#include "server/access/policy/scope.h"
#include "server/access/policy/sharing.h"

namespace buildml::server {
namespace {

constexpr int kKeyBytes = 32;
constexpr int kNonceBytes = 12;
constexpr int kTagBytes = 16;
// Masking a shorter value would blot out ordinary text in logs.
constexpr size_t kShortestValue = 4;
constexpr Bytes kLongestValue = KiB(64);

const unsigned char* In(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// AES-256-GCM over `text`, in place. `tag` is written when sealing and checked when not. The
// secret's owner and name are authenticated, so that one row's bytes are useless in another.
bool Transform(bool seal, const std::string& key, const std::string& nonce,
               const v1::Secret& secret, std::string& text, std::string& tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> owner(EVP_CIPHER_CTX_new(),
                                                                         EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* const context = owner.get();
  const std::string identity = PositionOf(secret);
  auto* const out = reinterpret_cast<unsigned char*>(text.data());
  int size = 0;
  return EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, In(key), In(nonce), seal ? 1 : 0) ==
             1 &&
         EVP_CipherUpdate(context, nullptr, &size, In(identity),
                          static_cast<int>(identity.size())) == 1 &&
         EVP_CipherUpdate(context, out, &size, out, static_cast<int>(text.size())) == 1 &&
         (seal || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1) &&
         EVP_CipherFinal_ex(context, out + size, &size) == 1 &&
         (!seal || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()) == 1);
}

bool IsSecretName(const std::string& name) {
  return !name.empty() && name.size() <= 200 && !absl::ascii_isdigit(name[0]) &&
         !name.starts_with("BUILDML_") && IsMadeOf(name, "_");
}

}  // namespace

absl::StatusOr<SealedSecret> GrantSecret(Database& database, const std::string& repository,
                                         const std::string& scope, const std::string& name) {
  // Refuses a fork's run before the look-up, so that its author cannot learn which secrets exist.
  if (TrustOf(scope) == Trust::kFork) {
    return absl::PermissionDeniedError(
        absl::StrCat("the job asks for the secret ", name, ", and a fork's run gets none"));
  }
  ASSIGN_OR_RETURN(std::optional<SealedSecret> found, FindSecret(database, repository, name));
  if (!found) {
    return absl::PermissionDeniedError(absl::StrCat("there is no secret ", name, " for ",
                                                    repository,
                                                    "; set it with \"buildctl-ml secret set\""));
  }
  if (found->secret.repository().empty()) {
    ASSIGN_OR_RETURN(const bool is_shared, GetsSharedCredentials(database, repository, scope));
    if (!is_shared) {
      return absl::PermissionDeniedError(
          absl::StrCat("the secret ", name, " was not set for ", repository,
                       "; set it with \"buildctl-ml secret set ", name, " --repo ", repository,
                       "\", ", HowToShareCredentials(repository)));
    }
  }
  if (TrustOf(scope) == Trust::kUnprotected && !found->secret.unprotected()) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the secret ", name, " is for protected runs, and a run of ", scope, " is not one"));
  }
  return *std::move(found);
}

absl::StatusOr<Vault> Vault::Open(const Path& key_file) {
  if (!Exists(key_file)) {
    RETURN_IF_ERROR(WriteFileDurably(key_file, RandomHex(kKeyBytes) + "\n", 0600));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(key_file, KiB(1)));
  const absl::string_view hex = absl::StripAsciiWhitespace(text);
  if (IsHex(hex, size_t{2} * kKeyBytes)) return Vault(absl::HexStringToBytes(hex));
  return absl::InvalidArgumentError(key_file.string() + " is damaged; restore it from a backup");
}

absl::StatusOr<SealedSecret> Vault::Seal(const v1::Secret& secret, const std::string& value) const {
  if (!IsSecretName(secret.name())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", secret.name(), "\" cannot name a secret: use letters, digits and \"_\", ",
        "and start with neither a digit nor \"BUILDML_\""));
  }
  if (value.size() < kShortestValue || Bytes(std::ssize(value)) > kLongestValue) {
    return absl::InvalidArgumentError(absl::StrCat("a secret holds from ", kShortestValue,
                                                   " bytes to ", FormatBytes(kLongestValue)));
  }
  const std::string nonce = absl::HexStringToBytes(RandomHex(kNonceBytes));
  std::string text = value;
  std::string tag(kTagBytes, '\0');
  BUILDML_CHECK(Transform(true, key_, nonce, secret, text, tag));
  return SealedSecret{secret, nonce + text + tag};
}

absl::StatusOr<std::string> Vault::Unseal(const SealedSecret& secret) const {
  const std::string& sealed = secret.sealed;
  if (sealed.size() > kNonceBytes + kTagBytes) {
    std::string text = sealed.substr(kNonceBytes, sealed.size() - kNonceBytes - kTagBytes);
    std::string tag = sealed.substr(sealed.size() - kTagBytes);
    if (Transform(false, key_, sealed.substr(0, kNonceBytes), secret.secret, text, tag))
      return text;
  }
  return absl::DataLossError(absl::StrCat("the secret ", secret.secret.name(),
                                          " was not sealed with this server's key; set it again"));
}

std::string Vault::Sign(absl::string_view text) const {
  // Signs with a derived key, so that no key serves two algorithms.
  return absl::BytesToHexString(http::HmacSha256(http::HmacSha256(key_, "", "signing"), "", text));
}

}  // namespace buildml::server
