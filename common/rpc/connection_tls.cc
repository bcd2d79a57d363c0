#include "common/rpc/connection_tls.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/tls_certificate_verifier.h>
#include <openssl/pem.h>

#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/file.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::rpc {
namespace {

namespace tls_api = grpc::experimental;

constexpr absl::string_view kPinPrefix = "sha256:";
constexpr absl::Duration kProbeTime = absl::Seconds(3);

// gRPC makes no TLS connection without an authority, even one that checks none, and a bare image
// has no authorities. Pinned connections get this certificate, whose key was never kept.
constexpr char kUnusedAuthority[] = R"(-----BEGIN CERTIFICATE-----
MIHIMHwCAQEwBQYDK2VwMBExDzANBgNVBAMMBnVudXNlZDAeFw0yNjEyMzEwNjUx
NTlaFw0yNzAxMDEwNjUxNTlaMBExDzANBgNVBAMMBnVudXNlZDAqMAUGAytlcAMh
AJx+djXh/6GilhisGgZnYZ1wfzKZwys2GbMYIMh9bescMAUGAytlcANBAJ9cXc1C
GDXHusRP8GINA2Apg2Iy+i6adHbq5sA39aH48PGCdHumpD+vTQYY3trHoOcxjQQo
A9uq/2O+Q6xGiQ0=
-----END CERTIFICATE-----
)";

using PinJudge = std::function<bool(const std::string&)>;

class PinVerifier final : public tls_api::ExternalCertificateVerifier {
 public:
  explicit PinVerifier(PinJudge accepts) : accepts_(std::move(accepts)) {}

  bool Verify(tls_api::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)>, grpc::Status* verdict) override {
    const grpc::string_ref pem = request->peer_cert();
    const std::string pin = PinOf({pem.data(), pem.size()});
    *verdict = accepts_(pin) ? grpc::Status::OK
                             : grpc::Status(grpc::UNAUTHENTICATED,
                                            "the server's certificate is not the pinned one");
    return true;
  }
  void Cancel(tls_api::TlsCustomVerificationCheckRequest*) override {}

 private:
  const PinJudge accepts_;
};

// TLS credentials that trust a certificate if `accepts` its pin. Neither its authority nor the
// host's name is checked.
std::shared_ptr<grpc::ChannelCredentials> PinnedCredentials(PinJudge accepts) {
  tls_api::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(
      std::make_shared<tls_api::StaticDataCertificateProvider>(kUnusedAuthority));
  options.watch_root_certs();
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(
      tls_api::ExternalCertificateVerifier::Create<PinVerifier>(std::move(accepts)));
  return tls_api::TlsCredentials(options);
}

bool DefaultsToPlainText(absl::string_view host) {
  return host == "localhost" || host == "127.0.0.1" || host == "[::1]";
}

// Parses a pin, also with the capitals and colons that openssl prints.
absl::StatusOr<std::string> ParsePin(absl::string_view text) {
  if (absl::ConsumePrefix(&text, kPinPrefix)) {
    const std::string hex = absl::AsciiStrToLower(absl::StrReplaceAll(text, {{":", ""}}));
    if (IsSha256(hex)) return absl::StrCat(kPinPrefix, hex);
  }
  return absl::InvalidArgumentError(
      "a server address is pinned with \"@sha256:\" and 64 hex digits, as the server's log has it");
}

}  // namespace

absl::StatusOr<ServerAddress> ServerAddress::Parse(const std::string& text) {
  ServerAddress address;
  absl::string_view rest = text;
  address.tls = absl::ConsumePrefix(&rest, "tls://");
  if (const size_t at = rest.find('@'); at != absl::string_view::npos) {
    ASSIGN_OR_RETURN(address.pin, ParsePin(rest.substr(at + 1)));
    rest = rest.substr(0, at);
  }
  const size_t colon = rest.rfind(':');
  int port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      rest.find_first_of("/ ") != absl::string_view::npos ||
      !absl::SimpleAtoi(rest.substr(colon + 1), &port) || port < 1 || port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", Printable(text),
                     "\" is not a server address; write HOST:PORT, as in 127.0.0.1:7420"));
  }
  address.host_port = std::string(rest);
  address.tls = address.tls || !address.pin.empty() || !DefaultsToPlainText(rest.substr(0, colon));
  return address;
}

absl::StatusOr<std::vector<ServerAddress>> ServerAddress::ParseList(const std::string& text) {
  std::vector<ServerAddress> addresses;
  for (const absl::string_view word : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(addresses.emplace_back(),
                     Parse(std::string(absl::StripAsciiWhitespace(word))));
  }
  for (ServerAddress& address : addresses) {
    if (address.pin.empty()) address.pin = addresses.back().pin;
    address.tls = address.tls || !address.pin.empty();
  }
  return addresses;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ServerAddress::Credentials() const {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (!pin.empty()) {
    return PinnedCredentials([wanted = pin](const std::string& shown) { return shown == wanted; });
  }
  grpc::SslCredentialsOptions options;
  if (const std::string file = EnvironmentVariable("SSL_CERT_FILE"); !file.empty()) {
    const absl::StatusOr<std::string> roots = ReadFile(file);
    RETURN_IF_ERROR(Annotate(roots.status(), "SSL_CERT_FILE"));
    options.pem_root_certs = *roots;
  }
  return grpc::SslCredentials(options);
}

std::string ServerAddress::ProbePin() const {
  struct Seen {
    absl::Mutex mutex;
    std::string pin ABSL_GUARDED_BY(mutex);
  };
  const auto seen = std::make_shared<Seen>();
  const auto note = [seen](const std::string& shown) {
    const absl::MutexLock lock(&seen->mutex);
    seen->pin = shown;
    return false;
  };
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto channel = grpc::CreateCustomChannel(host_port, PinnedCredentials(note), arguments);
  const auto deadline = absl::ToChronoTime(absl::Now() + kProbeTime);
  grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
  while (state != GRPC_CHANNEL_TRANSIENT_FAILURE && channel->WaitForStateChange(state, deadline)) {
    state = channel->GetState(/*try_to_connect=*/true);
  }
  const absl::MutexLock lock(&seen->mutex);
  return seen->pin;
}

std::string ServerAddress::ExplainRefusal(const std::string& shown,
                                          const std::string& host_ports) const {
  if (shown.empty() || shown == pin) return "";
  const char* cause = "no authority trusted here vouches for its certificate under this name";
  if (!tls) cause = "it speaks TLS";
  if (!pin.empty()) cause = "its certificate is not the pinned one";
  return absl::StrCat(cause, "; if the server's log shows the same pin, use the address ",
                      host_ports, "@", shown);
}

std::string PinOf(absl::string_view pem) {
  const std::unique_ptr<BIO, int (*)(BIO*)> bio(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  unsigned char* der = nullptr;
  long size = 0;  // NOLINT(google-runtime-int): OpenSSL's type.
  if (bio == nullptr ||
      PEM_bytes_read_bio(&der, &size, nullptr, PEM_STRING_X509, bio.get(), nullptr, nullptr) != 1) {
    return "";
  }
  std::string pin = absl::StrCat(
      kPinPrefix, Sha256Hex({reinterpret_cast<const char*>(der), static_cast<size_t>(size)}));
  OPENSSL_free(der);
  return pin;
}

}  // namespace buildml::rpc
