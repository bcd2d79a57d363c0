// The agent's side of the API: the stream, and the calls that move bytes.

#ifndef AGENT_CONNECTION_SERVER_CONNECTION_H_
#define AGENT_CONNECTION_SERVER_CONNECTION_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/connection/report_queue.h"
#include "agent/setup/attempt_deps.h"
#include "common/rpc/connection.h"

namespace buildml::agent {

// The agent's connection to the server, over gRPC. Thread-safe.
class ServerConnection : public Server {
 public:
  using OrderHandler = std::function<void(const v1::AttachResponse&)>;

  explicit ServerConnection(rpc::Connection connection) : connection_(std::move(connection)) {}

  // Holds the stream, and connects again whenever it breaks, until Close or until the server
  // refuses this agent for good, which is the error returned. `handler` must not block.
  // `gives_way` is as for ReconnectPolicy. `goes_on`, if set, is told why each stream ended, and
  // false makes that the error returned.
  absl::Status Run(const v1::Hello& hello, ReportQueue& reports, const OrderHandler& handler,
                   bool gives_way = false,
                   const std::function<bool(const absl::Status&)>& goes_on = nullptr);
  void Close();

  const rpc::Connection& connection() const { return connection_; }

  absl::StatusOr<int64_t> AppendLog(const v1::AppendLogRequest& request) override;
  absl::StatusOr<v1::RegistryLogin> GetLogin(const v1::GetLoginRequest& request,
                                             const Cancelled& cancelled) override;
  absl::StatusOr<std::vector<std::string>> FetchSource(const v1::FetchSourceRequest& request,
                                                       const ByteSink& pack,
                                                       const Cancelled& cancelled) override;
  absl::Status Upload(const v1::File& file, int fd, const Cancelled& cancelled) override;
  absl::Status Download(const v1::File& file, const Path& destination,
                        const Cancelled& cancelled) override;
  absl::Status UploadBatch(const BlobBytes& blobs, const Cancelled& cancelled) override;
  absl::StatusOr<BlobBytes> DownloadBatch(const BlobSizes& sizes,
                                          const Cancelled& cancelled) override;
  absl::StatusOr<v1::IssueIdTokenResponse> IssueIdToken(const v1::IssueIdTokenRequest& request,
                                                        const Cancelled& cancelled) override;

 private:
  // Opens one stream and serves it until it ends.
  absl::Status Attach(const v1::Hello& hello, ReportQueue& reports, const OrderHandler& handler);
  void Pause(absl::Duration time) const;

  const rpc::Connection connection_;
  Interrupt closed_;
  absl::Mutex mutex_;
  // The context of the open stream, if there is one.
  grpc::ClientContext* context_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_SERVER_CONNECTION_H_
