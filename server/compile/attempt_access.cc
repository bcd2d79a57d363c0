#include "server/compile/attempt_access.h"

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/api/times.h"
#include "server/compile/address.h"
#include "server/storage/db/executions.h"

namespace buildml::server::compile {
namespace {

// A token is this, the facts in base64, "." and the signature of all before the ".".
constexpr absl::string_view kTokenPrefix = "bmlc_";

std::string EncodeFacts(const AttemptFacts& facts) {
  return absl::WebSafeBase64Escape(absl::StrCat(facts.attempt_id, " ", facts.execution_id, " ",
                                                facts.no_cache ? "1" : "0", " ", facts.repository,
                                                " ", facts.scope));
}

std::optional<AttemptFacts> DecodeFacts(absl::string_view encoded) {
  std::string text;
  if (!absl::WebSafeBase64Unescape(encoded, &text)) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(text, absl::MaxSplits(' ', 4));
  int64_t execution_id = 0;
  if (fields.size() != 5 || !absl::SimpleAtoi(fields[1], &execution_id)) return std::nullopt;
  return AttemptFacts{fields[0], execution_id, fields[3], fields[4], fields[2] == "1"};
}

}  // namespace

std::optional<AttemptFacts> AttemptFacts::Of(const std::string& attempt_id, int64_t execution_id,
                                             const v1::JobSpec& spec) {
  if (!spec.has_compile()) return std::nullopt;
  return AttemptFacts{attempt_id, execution_id, spec.repository(), spec.scope(),
                      spec.compile().no_cache()};
}

void AttemptAccess::SetServerUrl(const std::string& url) {
  const absl::MutexLock lock(&mutex_);
  server_url_ = std::string(absl::StripSuffix(url, "/"));
}

void AttemptAccess::AddCredentials(v1::Assignment& assignment) const {
  const std::optional<AttemptFacts> facts =
      AttemptFacts::Of(assignment.attempt_id(), assignment.execution_id(), assignment.spec());
  if (!facts) return;
  const std::string claim = absl::StrCat(kTokenPrefix, EncodeFacts(*facts));
  assignment.set_cache_token(absl::StrCat(claim, ".", vault_.Sign(claim)));
  const absl::MutexLock lock(&mutex_);
  assignment.set_cache_url(absl::StrCat(server_url_, kRoutePath, facts->repository));
}

bool AttemptAccess::IsToken(absl::string_view secret) {
  return absl::StartsWith(secret, kTokenPrefix);
}

absl::StatusOr<TokenHolder> AttemptAccess::CheckToken(absl::string_view token) const {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(token, absl::MaxSplits('.', 1));
  std::optional<AttemptFacts> facts;
  if (IsToken(token) && SecretsEqual(parts.second, vault_.Sign(parts.first))) {
    facts = DecodeFacts(parts.first.substr(kTokenPrefix.size()));
  }
  if (!facts) return absl::UnauthenticatedError("the token is not known here");
  absl::StatusOr<View> view = ViewOf(*facts);
  if (view.ok()) return TokenHolder{facts->attempt_id, *std::move(view)};
  if (!absl::IsPermissionDenied(view.status())) return view.status();
  return absl::UnauthenticatedError("the token was for an attempt that has ended");
}

absl::StatusOr<View> AttemptAccess::ViewOf(const AttemptFacts& facts) const {
  const absl::StatusOr<records::ExecutionRecord> execution =
      readers_.Get(ReadExecution, ExecutionId{facts.execution_id});
  if (!absl::IsNotFound(execution.status())) RETURN_IF_ERROR(execution.status());
  const v1::Attempt* const attempt =
      execution.ok() ? FindAttemptOrHelper(execution->attempts(), facts.attempt_id) : nullptr;
  if (attempt == nullptr || attempt->has_outcome() || execution->has_outcome() ||
      execution->stopping()) {
    return absl::PermissionDeniedError("the attempt has ended, or is being stopped");
  }
  View view = {facts.repository, facts.scope};
  if (facts.no_cache) view.since = FromProto(execution->attempts(0).start_time());
  return view;
}

const v1::Attempt* FindAttemptOrHelper(
    const google::protobuf::RepeatedPtrField<v1::Attempt>& attempts, const std::string& id) {
  for (const v1::Attempt& attempt : attempts) {
    if (attempt.id() == id) return &attempt;
    for (const v1::Attempt& helper : attempt.helpers()) {
      if (helper.id() == id) return &helper;
    }
  }
  return nullptr;
}

}  // namespace buildml::server::compile
