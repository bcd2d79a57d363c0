#include "agent/cluster/service/controller_health.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

server::HttpReply ProbeReply(const std::string& problem) {
  if (problem.empty()) return {.body = "ok\n"};
  return {.status = 503, .body = problem + "\n"};
}

std::string MetricHeader(const char* name, const char* type, const char* help) {
  return absl::StrCat("# HELP buildml_controller_", name, " ", help, "\n# TYPE buildml_controller_",
                      name, " ", type, "\n");
}

}  // namespace

server::HttpRoutes ControllerHealth::Routes() {
  const auto live = [this](const server::HttpRequest&) {
    const absl::MutexLock lock(&mutex_);
    return ProbeReply(SteadyNow() < stuck_time_ ? "" : "the controller is stuck");
  };
  const auto ready = [this](const server::HttpRequest&) {
    const absl::MutexLock lock(&mutex_);
    return ProbeReply(problem_);
  };
  const auto metrics = [this](const server::HttpRequest&) {
    return server::HttpReply{.body = Metrics(), .content_type = "text/plain; version=0.0.4"};
  };
  return {{.path = "/healthz", .handle = live},
          {.path = "/readyz", .handle = ready},
          {.path = "/metrics", .handle = metrics}};
}

void ControllerHealth::SetProblem(std::string problem) {
  const absl::MutexLock lock(&mutex_);
  problem_ = std::move(problem);
}

void ControllerHealth::SetConnected(bool connected) {
  const absl::MutexLock lock(&mutex_);
  connected_ = connected;
}

void ControllerHealth::SetPods(std::map<std::string, int> counts) {
  const absl::MutexLock lock(&mutex_);
  stuck_time_ = counts.empty() ? absl::InfiniteFuture() : SteadyNow() + absl::Minutes(1);
  pods_ = std::move(counts);
}

std::string ControllerHealth::Metrics() const {
  std::string text = MetricHeader("api_calls_total", "counter",
                                  "Calls to the API server, by status. 0 stands for no answer.");
  for (const auto& [code, count] : api_.CallCounts()) {
    absl::StrAppend(&text, "buildml_controller_api_calls_total{code=\"", code, "\"} ", count, "\n");
  }
  const absl::MutexLock lock(&mutex_);
  absl::StrAppend(&text,
                  MetricHeader("connected", "gauge", "Whether it has a stream to the server."),
                  "buildml_controller_connected ", connected_ ? 1 : 0, "\n",
                  MetricHeader("pods", "gauge", "Attempts, by the state of their Pods."));
  for (const auto& [state, count] : pods_) {
    absl::StrAppend(&text, "buildml_controller_pods{state=\"", state, "\"} ", count, "\n");
  }
  return text;
}

}  // namespace buildml::agent
