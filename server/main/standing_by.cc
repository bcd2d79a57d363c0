#include "server/main/standing_by.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/base/log.h"
#include "server/api/health/failover_metrics.h"

namespace buildml::server {
namespace {

HttpRoutes StandbyRoutes(const failover::Standby& standby) {
  const auto refuse = [](const HttpRequest&) -> HttpReply {
    return {.status = 503, .body = "this server is a standby\n", .headers = {{"Retry-After", "1"}}};
  };
  const auto metrics = [&standby](const HttpRequest&) -> HttpReply {
    return {.body = RenderFailover(standby.Describe()),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto health = [](const HttpRequest&) -> HttpReply { return {.body = "ok\n"}; };
  HttpRoutes routes = {{.path = "/healthz", .handle = health},
                       {.path = "/metrics", .handle = metrics}};
  for (const char* method : {"GET", "POST", "PUT"}) {
    routes.push_back(
        {.method = method, .path = "/", .is_prefix = true, .handle = refuse, .screen = refuse});
  }
  return routes;
}

}  // namespace

void LeaveFirstProcess(const Service& service, const std::vector<std::string>& arguments) {
  if (getpid() != 1) return;
  const std::vector<int> kept = {service.KeptDescriptor(kKeptRpcSocket),
                                 service.KeptDescriptor(kKeptHttpSocket)};
  const pid_t child = fork();
  BUILDML_CHECK(child >= 0);
  if (child == 0) service.Restart(arguments, kept);
  for (const int socket : kept) Fd(socket).Close();
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (true) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child)
        std::_Exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    const int received = sigwaitinfo(&signals, nullptr);
    if (received > 0 && received != SIGCHLD) kill(child, received);
  }
}

absl::StatusOr<std::unique_ptr<StandbyServer>> StandbyServer::Start(
    const Service& service, const ListenAddress& http_address, const Settings& settings,
    const Path& data_dir) {
  auto server = std::make_unique<StandbyServer>();
  ASSIGN_OR_RETURN(server->standby_, failover::Standby::Start(*settings.failover, data_dir));
  if (server->standby_->is_done()) return server;
  Fd(service.KeptDescriptor(kKeptRpcSocket)).Close();
  // A certificate that is made here is kept apart, so that the holder's is the one that is served.
  const bool is_new = NeedsNewCertificate(settings.tls, data_dir, http_address.ip);
  ASSIGN_OR_RETURN(Port port, Port::Open(http_address, settings,
                                         is_new ? data_dir / kFailoverFolder : data_dir));
  ASSIGN_OR_RETURN(server->http_, HttpServer::Start(HttpOptionsOf(port, service),
                                                    StandbyRoutes(*server->standby_)));
  port.address.port = server->http_->port();
  LogInfo("answering probes on ", port.Url(), " until this server has the lease");
  return server;
}

int StandbyServer::HandOverPort() {
  const int socket = http_->HandOver(absl::ZeroDuration());
  http_.reset();
  return socket;
}

}  // namespace buildml::server
