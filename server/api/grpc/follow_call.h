// gRPC calls that wait for news as Followers. Each owns itself until gRPC is done with it.

#ifndef SERVER_API_GRPC_FOLLOW_CALL_H_
#define SERVER_API_GRPC_FOLLOW_CALL_H_

#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/access/limits/rate_limits.h"
#include "server/api/grpc/rpc_util.h"
#include "server/loop/followers.h"
#include "server/runs/commands/run_streams.h"

namespace buildml::server {

inline absl::Status ServerStopping() { return absl::UnavailableError("the server is stopping"); }

// A call whose reply is a stream. It makes a message only once the one before has been sent, so a
// slow reader holds one.
template <typename Message>
class StreamCall final : public grpc::ServerWriteReactor<Message>, public Follower {
 public:
  // Called in the first step, so it may read the database.
  using Open = std::function<absl::StatusOr<std::unique_ptr<MessageStream<Message>>>()>;

  static StreamCall* Begin(Followers& all, RateLimits& limits, const Caller& caller, Open open) {
    const auto call = std::make_shared<StreamCall>(all, limits, caller, std::move(open));
    call->self_ = call;
    call->Start();
    return call.get();
  }

  StreamCall(Followers& all, RateLimits& limits, const Caller& caller, Open open)
      : Follower(all, caller.name), limits_(limits), caller_(caller), open_(std::move(open)) {}

 private:
  // Well under the 4 MiB that gRPC clients accept by default.
  static constexpr size_t kUsualRoom = size_t{1} << 20;
  // Once a token's followers have this much unread, their messages are small, so that a few which
  // have stopped reading do not bring the rest to the token's limit.
  static constexpr Bytes kMuchUnread = MiB(8);
  static constexpr size_t kSmallRoom = size_t{4} << 10;

  void Step() override {
    if (is_writing_ || has_finished_) return;
    const absl::Status status = MakeMessage();
    if (status.ok() && message_) {
      is_writing_ = true;
      return this->StartWrite(&*message_);
    }
    if (status.ok() && sequel_ != Sequel::kEnd) {
      if (sequel_ == Sequel::kMore) Wake();
      return;
    }
    has_finished_ = true;
    stream_.reset();
    this->Finish(rpc::ToGrpc(status));
  }

  // Sets `message_` if there is one to send now.
  absl::Status MakeMessage() {
    if (sequel_ == Sequel::kEnd) return absl::OkStatus();
    if (is_gone_) return CallerGone();
    if (IsClosing()) return ServerStopping();
    if (sequel_ == Sequel::kMoreAfterNews && !TakeNews()) return absl::OkStatus();
    if (stream_ == nullptr) {
      ASSIGN_OR_RETURN(stream_, std::exchange(open_, nullptr)());
    }
    const Bytes unread(limits_.Reserved(Limit::kUnreadBytesPerToken, caller_));
    ASSIGN_OR_RETURN(
        sequel_, stream_->Next(*this, unread < kMuchUnread ? kUsualRoom : kSmallRoom, message_));
    if (!message_) return absl::OkStatus();
    ASSIGN_OR_RETURN(unread_, limits_.Reserve(Limit::kUnreadBytesPerToken, caller_,
                                              static_cast<int64_t>(message_->ByteSizeLong())));
    return absl::OkStatus();
  }

  void OnWriteDone(bool ok) override {
    message_.reset();
    unread_.reset();
    if (!ok) is_gone_ = true;
    const bool has_more = sequel_ != Sequel::kMoreAfterNews;
    is_writing_ = false;
    if (has_more || is_gone_ || HasNews() || IsClosing()) Wake();
  }

  void OnCancel() override {
    is_gone_ = true;
    Wake();
  }

  void OnDone() override { const std::shared_ptr<StreamCall> last = std::move(self_); }

  RateLimits& limits_;
  const Caller caller_;
  std::shared_ptr<StreamCall> self_;
  std::atomic<bool> is_gone_ = false;
  // While it is set, the steps leave the members below to OnWriteDone.
  std::atomic<bool> is_writing_ = false;
  Open open_;
  std::unique_ptr<MessageStream<Message>> stream_;
  Sequel sequel_ = Sequel::kMore;
  std::optional<Message> message_;
  RateLimits::Reservation unread_;
  bool has_finished_ = false;
};

// A call with one reply, which it may hold back until there is news.
class LongPollCall final : public grpc::ServerUnaryReactor, public Follower {
 public:
  // Fills in the reply, and returns whether to wait. If so, it is called once more, at the first
  // news of `topic` or after `patience`.
  using Answer = std::function<absl::StatusOr<bool>()>;

  static LongPollCall* Begin(Followers& all, const Caller& caller, std::string topic,
                             absl::Duration patience, Answer answer) {
    const auto call =
        std::make_shared<LongPollCall>(all, caller, std::move(topic), patience, std::move(answer));
    call->self_ = call;
    call->Start();
    return call.get();
  }

  LongPollCall(Followers& all, const Caller& caller, std::string topic, absl::Duration patience,
               Answer answer)
      : Follower(all, caller.name),
        topic_(std::move(topic)),
        patience_(patience),
        answer_(std::move(answer)) {}

 private:
  void Step() override {
    if (answer_ == nullptr) return;
    Listen(topic_);
    const absl::StatusOr<bool> waits = is_gone_      ? CallerGone()
                                       : IsClosing() ? ServerStopping()
                                                     : answer_();
    if (waits.value_or(false) && !std::exchange(has_waited_, true)) {
      return ListenForTimeout(patience_);
    }
    answer_ = nullptr;
    Finish(rpc::ToGrpc(waits.status()));
  }

  void OnCancel() override {
    is_gone_ = true;
    Wake();
  }

  void OnDone() override { const std::shared_ptr<LongPollCall> last = std::move(self_); }

  const std::string topic_;
  const absl::Duration patience_;
  // Null once the call has finished.
  Answer answer_;
  bool has_waited_ = false;
  std::atomic<bool> is_gone_ = false;
  std::shared_ptr<LongPollCall> self_;
};

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_FOLLOW_CALL_H_
