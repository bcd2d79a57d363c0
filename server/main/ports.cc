#include "server/main/ports.h"

#include <future>
#include <nlohmann/json.hpp>

#include "server/access/limits/http_limits.h"
#include "server/identity/documents.h"

namespace buildml::server {
namespace {

std::string RouteName(const HttpRoute& route) { return route.path + (route.is_prefix ? "*" : ""); }

// As HttpOptions::hold. The wait begins now, so one round serves the replies that queue for a
// thread too.
std::function<absl::Status()> BeginHold(Barrier& barrier) {
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  const std::shared_future<absl::Status> result = promise->get_future().share();
  barrier.Ask([promise](const absl::Status& status) { promise->set_value(status); });
  const bool has_passed =
      result.wait_for(std::chrono::seconds(0)) == std::future_status::ready && result.get().ok();
  if (has_passed) return nullptr;
  return [result] { return result.get(); };
}

}  // namespace

absl::StatusOr<Port> Port::Open(const ListenAddress& address, const Settings& settings,
                                const Path& data_dir) {
  ASSIGN_OR_RETURN(Certificate tls, OpenCertificate(settings.tls, data_dir, address.ip));
  return Port{address, std::move(tls)};
}

std::string EndpointsJson(const Port& grpc, const Port& http, const HttpRoutes& routes) {
  nlohmann::json document = {{"grpc", grpc.Text()},
                             {"grpc_pin", grpc.tls.pin},
                             {"http", http.Text()},
                             {"http_url", http.Url()}};
  for (const HttpRoute& route : routes) {
    document["routes"].push_back(route.method + " " + RouteName(route));
  }
  return document.dump(2) + "\n";
}

HttpOptions HttpOptionsOf(const Port& port, const Service& service) {
  return {.host = port.address.ip,
          .port = port.address.port,
          .socket = service.KeptDescriptor(kKeptHttpSocket),
          .certificate = port.tls.chain,
          .key = port.tls.key};
}

absl::StatusOr<std::unique_ptr<HttpServer>> ServeIssuerFirst(const Service& service,
                                                             const ListenAddress& address,
                                                             const Settings& settings,
                                                             const Path& data_dir) {
  const auto& bucket = settings.server.storage.s3;
  // No verifier could trust a certificate that has yet to be made.
  if (!bucket || !bucket->keys->UsesOwnToken() || settings.server.identity->bucket ||
      NeedsNewCertificate(settings.tls, data_dir, address.ip)) {
    return nullptr;
  }
  ASSIGN_OR_RETURN(const Port port, Port::Open(address, settings, data_dir));
  HttpOptions options = HttpOptionsOf(port, service);
  options.awaits_routes = true;
  return HttpServer::Start(std::move(options),
                           identity::PublicRoutes(data_dir, settings.server.identity->issuer));
}

absl::StatusOr<std::unique_ptr<HttpServer>> ServeHttp(std::unique_ptr<HttpServer> opened,
                                                      HttpOptions options, Server& server,
                                                      const HttpRoutes& routes) {
  options.observe = [&server](const HttpRoute& route, unsigned status, absl::Duration time) {
    server.metrics.ObserveHttp(RouteName(route), status, time);
  };
  if (Barrier& barrier = server.loop.barrier(); barrier.enabled()) {
    options.hold = [&barrier](const HttpRoute&) { return BeginHold(barrier); };
  }
  options = WithRateLimits(std::move(options), server.rate_limits);
  if (opened == nullptr) return HttpServer::Start(std::move(options), routes);
  // The certificate may have been renewed since the port was opened.
  if (!options.certificate.empty()) {
    RETURN_IF_ERROR(opened->SetCertificate(options.certificate, options.key));
  }
  opened->SetRoutes(std::move(options), routes);
  return opened;
}

}  // namespace buildml::server
