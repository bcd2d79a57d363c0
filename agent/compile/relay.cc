#include "agent/compile/relay.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// The most calls of one attempt, other than waits for leases. Each may hold some MiB in memory.
constexpr int kMostCalls = 32;
// The slowest rate, in bytes a second, at which the server is expected to store an entry that it
// has received.
constexpr int64_t kSlowestStoring = MiB(10).count();

constexpr absl::string_view kBazelActions = "bazel/ac/";

bool IsEntryName(absl::string_view name) {
  return (absl::ConsumePrefix(&name, "units/") || absl::ConsumePrefix(&name, kBazelActions) ||
          absl::ConsumePrefix(&name, "bazel/cas/")) &&
         IsSha256(name);
}

// The HTTP status for a call that ended in `error`.
int StatusFor(const absl::Status& error) {
  switch (error.code()) {
    // A damaged entry counts as missing, so that the job replaces it.
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kInvalidArgument:
      return 400;
    // A shell was opened in the attempt. That is no outage, and its reads go on.
    case absl::StatusCode::kFailedPrecondition:
      return 403;
    case absl::StatusCode::kAlreadyExists:
      return 409;
    default:
      return 503;
  }
}

}  // namespace

// Passes one entry from the server to the job and to the store. The last piece is held back until
// the digest has been checked, so that a damaged entry never arrives whole.
class CacheRelay::Download {
 public:
  Download(CacheRelay& relay, const std::string& name, bool head_only, Conversation& talk)
      : relay_(relay), talk_(talk), key_(relay.StoreKey(name)) {
    request_.set_attempt_id(relay.options_.attempt_id);
    request_.set_name(name);
    request_.set_head_only(head_only);
  }

  absl::Status Receive() {
    if (!request_.head_only()) RETURN_IF_ERROR(FindCopy());
    RETURN_IF_ERROR(relay_.server_.ReadEntry(request_, std::bind_front(&Download::Take, this),
                                             talk_.client.stop_token()));
    const bool whole = request_.head_only() || held_ || (left_ == 0 && hash_.Finish() == sha256_);
    return begun_ && whole ? absl::OkStatus() : absl::DataLossError("the entry is damaged");
  }

  // Sends the rest of the reply, once Receive has succeeded.
  absl::Status Finish() {
    if (draft_) draft_->Keep();
    RETURN_IF_ERROR(talk_.peer.Send(unsent_));
    if (!held_) return absl::OkStatus();
    return StreamFile(held_->file.get(), 0, std::bind_front(&HttpPeer::Send, &talk_.peer));
  }

  // Whether part of the reply has been sent, so that it is too late for another status.
  bool replying() const { return replying_; }

 private:
  absl::Status FindCopy() {
    const std::stop_token stop = talk_.client.stop_token();
    // The time that hashing takes says nothing about the server.
    talk_.client.ClearDeadline();
    held_ = relay_.store_.Find(key_, stop);
    if (stop.stop_requested()) return absl::CancelledError("the connection has ended");
    if (held_) request_.set_held_sha256(held_->sha256);
    talk_.client.SetDeadline(relay_.options_.patience);
    return absl::OkStatus();
  }

  absl::Status Take(const v1::ReadEntryResponse& piece) {
    talk_.client.ClearDeadline();
    if (!std::exchange(begun_, true)) Begin(piece);
    left_ -= std::ssize(piece.data());
    if (left_ < 0) return absl::DataLossError("the entry is longer than its size");
    hash_.Update(piece.data());
    if (draft_) draft_->Append(piece.data());
    unsent_ += piece.data();
    if (left_ > 0 && !piece.data().empty()) {
      replying_ = true;
      RETURN_IF_ERROR(talk_.peer.Send(std::exchange(unsent_, {})));
    }
    talk_.client.SetDeadline(relay_.options_.patience);
    return absl::OkStatus();
  }

  void Begin(const v1::ReadEntryResponse& first) {
    sha256_ = first.sha256();
    unsent_ = HttpPeer::Head(200, first.size_bytes());
    if (held_ && held_->sha256 != sha256_) held_.reset();
    if (held_ || request_.head_only()) return;
    left_ = first.size_bytes();
    draft_.emplace(relay_.store_, key_, Bytes(left_), relay_.options_.spare_room);
  }

  CacheRelay& relay_;
  Conversation& talk_;
  const std::string key_;
  v1::ReadEntryRequest request_;
  // This host's copy, unless the server's entry has turned out to be another.
  std::optional<EntryStore::Copy> held_;
  std::optional<EntryStore::Draft> draft_;
  bool begun_ = false;
  bool replying_ = false;
  std::string sha256_;
  Sha256 hash_;
  int64_t left_ = 0;
  std::string unsent_;
};

void CacheRelay::Serve(SocketClient& client) {
  Conversation talk = {client, HttpPeer(client.socket(), options_.patience_with_job)};
  while (const std::optional<HttpPeer::Request> request = talk.peer.Next()) {
    if (!Answer(*request, talk).ok() || client.stop_token().stop_requested()) return;
  }
}

absl::Status CacheRelay::Answer(const HttpPeer::Request& request, Conversation& talk) {
  absl::string_view path = request.target;
  if (!absl::ConsumePrefix(&path, "/")) return talk.peer.Reply(400);
  if (request.body_bytes > 0 && request.method != "PUT") return talk.peer.Reply(400);
  if (absl::ConsumePrefix(&path, "leases/")) {
    const bool wait = absl::ConsumeSuffix(&path, "?wait");
    if (!IsSha256(path)) return talk.peer.Reply(400);
    if (request.method != "POST") return talk.peer.Reply(405);
    return TakeLease(std::string(path), wait, talk);
  }
  if (!IsEntryName(path)) return talk.peer.Reply(400);
  if (request.method == "PUT") return Put(std::string(path), request.body_bytes, talk);
  if (request.method != "GET" && request.method != "HEAD") return talk.peer.Reply(405);
  return Get(std::string(path), request.method == "HEAD", talk);
}

absl::Status CacheRelay::Get(const std::string& name, bool head_only, Conversation& talk) {
  Download download(*this, name, head_only, talk);
  absl::Status status = Call(talk.client, [&download] { return download.Receive(); });
  if (!head_only && absl::StartsWith(name, kBazelActions)) {
    const absl::MutexLock lock(&mutex_);
    status.ok() ? bazel_use_.set_bazel_hits(bazel_use_.bazel_hits() + 1)
                : bazel_use_.set_bazel_misses(bazel_use_.bazel_misses() + 1);
  }
  if (status.ok()) return download.Finish();
  return download.replying() ? status : talk.peer.Reply(StatusFor(status));
}

absl::Status CacheRelay::Put(const std::string& name, int64_t size, Conversation& talk) {
  absl::Status status = Call(talk.client, [&]() -> absl::Status {
    EntryStore::Draft draft(store_, StoreKey(name), Bytes(size), options_.spare_room);
    const auto next_piece = [&]() -> absl::StatusOr<std::string> {
      talk.client.ClearDeadline();
      ASSIGN_OR_RETURN(std::string piece, talk.peer.ReadBody());
      draft.Append(piece);
      talk.client.SetDeadline(options_.patience +
                              absl::Seconds(piece.empty() ? size / kSlowestStoring : 0));
      return piece;
    };
    v1::WriteEntryRequest first;
    first.set_attempt_id(options_.attempt_id);
    first.set_name(name);
    first.set_size_bytes(size);
    RETURN_IF_ERROR(server_.WriteEntry(std::move(first), next_piece, talk.client.stop_token()));
    talk.client.ClearDeadline();
    draft.Keep();
    return absl::OkStatus();
  });
  if (absl::IsAborted(status)) return status;
  if (absl::IsResourceExhausted(status)) return talk.peer.Reply(507);
  return talk.peer.Reply(status.ok() ? 201 : StatusFor(status));
}

absl::Status CacheRelay::TakeLease(const std::string& key, bool wait, Conversation& talk) {
  v1::HoldLeaseRequest request;
  request.set_attempt_id(options_.attempt_id);
  request.set_key(key);
  const auto hold = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(auto lease, server_.HoldLease(request, talk.client.stop_token()));
    talk.leases.push_back(std::move(lease));
    return absl::OkStatus();
  };
  // Asks without waiting first, because a wait can have no deadline, and so would not tell a silent
  // server from a long compile.
  absl::Status status = Call(talk.client, hold);
  if (wait && absl::IsAlreadyExists(status)) {
    request.set_wait(true);
    status = hold();
  }
  // Too many leases is not 503, since the job should still store what it compiles.
  if (absl::IsResourceExhausted(status)) return talk.peer.Reply(429);
  return talk.peer.Reply(status.ok() ? 200 : StatusFor(status));
}

absl::Status CacheRelay::Call(SocketClient& client, const std::function<absl::Status()>& call) {
  if (!BeginCall()) return absl::UnavailableError("the server is down");
  client.SetDeadline(options_.patience);
  absl::Status result = call();
  client.ClearDeadline();
  EndCall(client, result);
  return result;
}

bool CacheRelay::BeginCall() {
  const absl::MutexLock lock(&mutex_);
  while (calls_ >= kMostCalls && !next_try_) call_ended_.Wait(&mutex_);
  if (next_try_) {
    if (SteadyNow() < *next_try_) return false;
    next_try_ = SteadyNow() + options_.patience;
  }
  ++calls_;
  return true;
}

void CacheRelay::EndCall(const SocketClient& client, const absl::Status& result) {
  const absl::MutexLock lock(&mutex_);
  --calls_;
  call_ended_.Signal();
  // A job that hangs up says nothing about the server.
  const bool hung_up = client.stop_token().stop_requested() || absl::IsAborted(result);
  if (result.ok() || StatusFor(result) != 503 || absl::IsResourceExhausted(result)) {
    next_try_.reset();
  } else if (client.timed_out() || !hung_up) {
    next_try_ = SteadyNow() +
                (client.timed_out() ? options_.pause_after_silence : options_.pause_after_failure);
    was_down_ = true;
    call_ended_.SignalAll();
  }
}

v1::CompileUse CacheRelay::BazelUse() {
  const absl::MutexLock lock(&mutex_);
  return bazel_use_;
}

bool CacheRelay::WasDown() {
  const absl::MutexLock lock(&mutex_);
  return was_down_;
}

}  // namespace buildml::agent
