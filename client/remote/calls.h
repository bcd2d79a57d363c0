// Making any of the API's calls, with the errors that server.h describes.

#ifndef CLIENT_REMOTE_CALLS_H_
#define CLIENT_REMOTE_CALLS_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "client/remote/server.h"
#include "client/terminal/interrupt.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/rpc/status.h"

namespace buildml::client {

bool IsLostConnection(const absl::Status& status);
// Words a call's failure for the user.
absl::Status Explain(const rpc::Connection& server, const absl::Status& status);

// The gRPC context of one call, which an interrupt cancels. There is no deadline by default: some
// calls wait on a git remote, and the channel's pings find a server that has died. `deadline` is on
// SteadyNow's clock.
class Call {
 public:
  explicit Call(const rpc::Connection& server, absl::Time deadline = absl::InfiniteFuture())
      : server_(server),
        context_(server.NewContext(deadline - SteadyNow())),
        cancel_([this] { context_->TryCancel(); }) {}

  grpc::ClientContext* context() const { return context_.get(); }
  absl::Status Result(const grpc::Status& status) const {
    return Explain(server_, rpc::FromGrpc(status));
  }

  // Hands each message to `take`, whose error ends the stream.
  template <typename Message, typename Take>
  absl::Status ReadAll(grpc::ClientReader<Message>& stream, const Take& take) const {
    absl::Status taken;
    Message message;
    while (taken.ok() && stream.Read(&message)) taken = take(message);
    if (!taken.ok()) context_->TryCancel();
    taken.Update(Result(stream.Finish()));
    return taken;
  }

 private:
  const rpc::Connection& server_;
  const std::unique_ptr<grpc::ClientContext> context_;
  const OnInterrupt cancel_;
};

template <typename Stub, typename Request, typename Response>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

// Makes a call that is not safe to repeat. It is made again only after a rate limit has refused it.
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> AskOnce(const Server& server, Method<Stub, Request, Response> method,
                                 const Request& request) {
  Stub stub(server.connection().channel());
  Response response;
  RETURN_IF_ERROR(server.reconnector().WaitOutLimits([&] {
    const Call call(server.connection());
    return call.Result((stub.*method)(call.context(), request, &response));
  }));
  return response;
}

// Makes a call, and repeats it after a lost connection if Server::SetPatience allows. Example:
// Ask(server, &v1::RunService::Stub::GetRun, request).
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> Ask(const Server& server, Method<Stub, Request, Response> method,
                             const Request& request) {
  absl::StatusOr<Response> response;
  RETURN_IF_ERROR(server.reconnector().Persist([&] {
    response = AskOnce(server, method, request);
    return response.status();
  }));
  return response;
}

template <typename Stub, typename Request, typename Response, typename Item>
absl::StatusOr<std::vector<Item>> AskPages(
    const Server& server, Method<Stub, Request, Response> method, Request request,
    google::protobuf::RepeatedPtrField<Item>* (Response::*field)(), int limit = 0) {
  constexpr int kPageSize = 1000;
  std::vector<Item> items;
  do {
    const int wanted = limit > 0 ? limit - static_cast<int>(items.size()) : kPageSize;
    if (wanted <= 0) break;
    request.set_page_size(std::min(wanted, kPageSize));
    ASSIGN_OR_RETURN(Response page, Ask(server, method, request));
    for (Item& item : *(page.*field)()) items.push_back(std::move(item));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return items;
}

}  // namespace buildml::client

#endif  // CLIENT_REMOTE_CALLS_H_
