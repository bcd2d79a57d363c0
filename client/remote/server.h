// The server's API as plain calls. The .proto files say what each one does. Those that are not here
// are made with calls.h.

#ifndef CLIENT_REMOTE_SERVER_H_
#define CLIENT_REMOTE_SERVER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "buildml/v1/cache.pb.h"
#include "buildml/v1/fleet.pb.h"
#include "buildml/v1/repos.pb.h"
#include "buildml/v1/runs.pb.h"
#include "buildml/v1/secrets.pb.h"
#include "client/remote/reconnector.h"
#include "common/base/file.h"
#include "common/rpc/connection.h"
#include "common/rpc/transfer.h"

namespace buildml::client {

// A client of the server. Lists follow page tokens, up to `limit` items where that is above zero.
// An interrupt ends any call with kCancelled. A lost connection is kUnavailable and a fault of the
// server's is kAborted; both name the address. Cheap to copy; not thread-safe.
class Server {
 public:
  // Writes a stream of bytes to a sink. After a reconnection it is called again, and starts over.
  using ByteSource = std::function<absl::Status(const ByteSink&)>;

  // Fails within seconds if nothing answers at `address`.
  static absl::StatusOr<Server> Connect(const std::string& address, const std::string& token);

  // From now on, calls that are safe to repeat wait up to `patience` for a lost server, and streams
  // resume where they broke. `notify` gets messages about this for the user.
  void SetPatience(absl::Duration patience, std::function<void(const std::string&)> notify);

  // The parts that calls.h makes its calls with.
  const rpc::Connection& connection() const { return connection_; }
  const Reconnector& reconnector() const { return reconnector_; }

  absl::StatusOr<v1::SubmitRunResponse> SubmitRun(const v1::SubmitRunRequest& request) const;
  absl::StatusOr<v1::PlanRunResponse> PlanRun(const v1::PlanRunRequest& request) const;
  absl::StatusOr<v1::Run> GetRun(int64_t run_id) const;
  absl::StatusOr<std::vector<v1::Run>> ListRuns(v1::ListRunsRequest request, int limit) const;
  absl::StatusOr<std::vector<v1::Job>> ListJobs(int64_t run_id, const std::string& job = "") const;
  absl::StatusOr<v1::Run> CancelRun(int64_t run_id, const std::string& job) const;
  absl::StatusOr<v1::Run> RetryRun(int64_t run_id, const std::string& job) const;
  absl::StatusOr<v1::ExplainJobResponse> ExplainJob(int64_t run_id, const std::string& job) const;
  // Calls `on_change` with each complete change, which includes the run, until the run ends. After
  // a reconnection the first change has every job again. kDeadlineExceeded at `deadline`, which is
  // on SteadyNow's clock.
  absl::Status WatchRun(const v1::WatchRunRequest& request, absl::Time deadline,
                        const std::function<void(const v1::WatchRunResponse&)>& on_change) const;
  // Streams a job's log to `on_piece`, whose error ends the stream.
  absl::Status ReadLog(
      v1::ReadLogRequest request,
      const std::function<absl::Status(const v1::ReadLogResponse&)>& on_piece) const;
  absl::Status Download(const v1::File& file, const Path& destination,
                        const rpc::Progress& progress) const;

  absl::StatusOr<v1::Repo> AddRepo(const v1::AddRepoRequest& request) const;
  absl::StatusOr<std::vector<v1::Repo>> ListRepos() const;
  absl::Status RemoveRepo(const std::string& name) const;
  absl::StatusOr<v1::IdentifyTreeResponse> IdentifyTree(
      const v1::IdentifyTreeRequest& request) const;
  absl::Status UploadTree(const v1::UploadTreeRequest& header, const ByteSource& pack) const;

  absl::StatusOr<std::vector<v1::Agent>> ListAgents() const;
  absl::StatusOr<v1::Agent> DrainAgent(const std::string& name, const std::string& reason) const;
  absl::StatusOr<v1::Agent> ResumeAgent(const std::string& name) const;
  absl::Status RemoveAgent(const std::string& name) const;

  absl::StatusOr<std::vector<v1::Result>> ListResults(const v1::ResultFilter& filter,
                                                      int limit) const;
  absl::StatusOr<std::vector<v1::Result>> GetResults(const std::string& key) const;
  absl::StatusOr<v1::EvictResultsResponse> EvictResults(const v1::ResultFilter& filter,
                                                        bool all) const;
  absl::StatusOr<v1::EvictCompilesResponse> EvictCompiles(
      const v1::EvictCompilesRequest& request) const;
  absl::StatusOr<v1::PruneStorageResponse> PruneStorage() const;

  absl::StatusOr<v1::Secret> SetSecret(const v1::SetSecretRequest& request) const;
  absl::StatusOr<std::vector<v1::Secret>> ListSecrets() const;
  absl::Status RemoveSecret(const std::string& name, const std::string& repository) const;

 private:
  explicit Server(const rpc::Connection& connection);

  rpc::Connection connection_;
  Reconnector reconnector_;
};

}  // namespace buildml::client

#endif  // CLIENT_REMOTE_SERVER_H_
