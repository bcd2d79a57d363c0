#include "agent/program/agent.h"

#include "absl/time/clock.h"
#include "agent/runners/container.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/program.h"

namespace buildml::agent {

Agent::Agent(const Settings& settings, StateFolder state, rpc::Connection server)
    : settings_(settings),
      state_(std::move(state)),
      engine_(settings.engine.empty()
                  ? nullptr
                  : std::make_unique<Engine>(settings.engine, settings.engine_timeout)),
      builder_(settings.engine == "docker"
                   ? std::make_unique<Builder>(settings.builder, state_.root / "builder")
                   : nullptr),
      stores_(state_.root, settings.artifact_cache_size),
      link_(std::move(server)),
      reporter_({settings.attempts.allow_host_jobs, settings.health_interval},
                HostMonitor(settings.host, state_.root), engine_.get(), builder_.get(), stores_,
                outbox_),
      attempts_(state_.root / "attempts", MakeServices()) {
  if (engine_ == nullptr && !settings.attempts.allow_host_jobs) {
    LogWarning("this agent can run nothing: install podman or docker, or pass --allow-host-jobs");
  }
  attempts_.AdoptAll();
  tidier_.emplace(settings.health_interval, [this] { Tidy(); });
  tidier_->Request();
}

Services Agent::MakeServices() {
  Services services = {settings_.attempts, link_,         reporter_, stores_,
                       engine_.get(),      builder_.get()};
  services.settings.instance_id = state_.instance_id;
  return services;
}

absl::Status Agent::Run() {
  v1::Hello hello;
  hello.set_name(settings_.name);
  hello.set_instance_id(state_.instance_id);
  hello.set_protocol_version(kProtocolVersion);
  hello.set_program_version(ProgramVersion());
  return link_.Run(hello, outbox_, [this](const v1::AttachResponse& orders) { Obey(orders); });
}

void Agent::Obey(const v1::AttachResponse& orders) {
  for (const v1::Assignment& assignment : orders.start()) attempts_.Start(assignment);
  for (const std::string& id : orders.stop()) attempts_.Stop(id);
  for (const std::string& id : orders.forget()) {
    attempts_.Forget(id);
    outbox_.Forget(id);
  }
  if (orders.list_images() != 0) reporter_.RequestImages(orders.list_images());
  if (orders.probe()) reporter_.RequestProbe();
}

void Agent::Tidy() {
  const absl::Time now = absl::Now();
  stores_.caches.DropUnusedSince(now - settings_.cache_retention);
  stores_.mirrors.DropUnusedSince(now - settings_.cache_retention);
  stores_.blobs.DropPartialsBefore(now - absl::Hours(24));
  if (builder_ != nullptr) {
    builder_->ForgetUnusedSince(now - settings_.cache_retention, ending_.AsCancelled());
  }
  if (engine_ != nullptr) RemoveStrayContainers();
}

// An engine that was down when an attempt ended still has that attempt's container.
void Agent::RemoveStrayContainers() {
  const Cancelled cancelled = ending_.AsCancelled();
  const auto names = engine_->ListContainers(kAgentLabel, state_.instance_id, cancelled);
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    if (attempts_.IsActive(AttemptOfContainer(name))) continue;
    const absl::Status removed = engine_->Remove(name, cancelled);
    if (!removed.ok()) LogWarning("cannot remove the container ", name, ": ", removed.message());
  }
}

}  // namespace buildml::agent
