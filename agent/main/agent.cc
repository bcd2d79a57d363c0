#include "agent/main/agent.h"

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "agent/connection/cache_connection.h"
#include "agent/host/capacity.h"
#include "agent/host/job_scope.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

void WarnIfProcessesAreOnlyCounted(const AttemptSettings& settings) {
  if (!settings.allow_host_jobs || settings.max_processes == 0) return;
  const absl::Status enforced = CheckProcessLimitIsEnforced();
  if (!enforced.ok()) LogWarning(enforced.message());
}

}  // namespace

Agent::Agent(const Settings& settings, StateFolder state, rpc::Connection server)
    : settings_(settings),
      state_(std::move(state)),
      engine_(settings.engine.empty()
                  ? nullptr
                  : std::make_unique<Engine>(settings.engine, settings.engine_timeout)),
      builder_(settings.engine == "docker"
                   ? std::make_unique<Builder>(settings.builder, state_.root / "builder")
                   : nullptr),
      stores_(state_.root, settings.artifact_cache_size, settings.compile_cache_size),
      connection_(std::move(server)),
      cache_server_(ConnectToCache(connection_.connection())),
      reporter_({ForAttempts(settings), settings.ephemeral, settings.health_interval,
                 settings.device_trials},
                HostMonitor(settings.host, state_.root), engine_.get(), builder_.get(), stores_,
                reports_),
      notices_(settings, state_.root, reporter_),
      attempts_(state_.root / "attempts", MakeDeps(), settings.ephemeral),
      shells_(connection_.connection(), attempts_) {
  if (engine_ == nullptr && !settings.attempts.allow_host_jobs) {
    LogWarning("this agent can run nothing: install podman or docker, or pass --allow-host-jobs");
  }
  WarnIfProcessesAreOnlyCounted(settings.attempts);
  attempts_.AdoptAll();
  cleaner_.emplace(settings, MakeDeps(), attempts_);
}

AttemptSettings Agent::ForAttempts(const Settings& settings) const {
  AttemptSettings attempts = settings.attempts;
  attempts.instance_id = state_.instance_id;
  attempts.state_dir = Printable(state_.root.string());
  attempts.boot_id = settings_.attempts.boot_id;
  if (attempts.allow_host_jobs) attempts.parent_cgroup = DivisibleCgroup();
  return attempts;
}

AttemptDeps Agent::MakeDeps() {
  AttemptDeps deps = {ForAttempts(settings_), connection_,   reporter_, stores_,
                      engine_.get(),          builder_.get()};
  deps.cache_server = cache_server_.get();
  if (settings_.ephemeral) deps.deleted = [this] { Stop(); };
  return deps;
}

absl::Status Agent::Run() {
  v1::Hello hello;
  hello.set_name(settings_.name);
  hello.set_instance_id(state_.instance_id);
  hello.set_protocol_version(kProtocolVersion);
  hello.set_program_version(ProgramVersion());
  return connection_.Run(hello, reports_,
                         [this](const v1::AttachResponse& orders) { HandleOrders(orders); });
}

void Agent::HandleOrders(const v1::AttachResponse& orders) {
  attempts_.HandleOrders(orders, [this](const std::string& id) { reports_.Forget(id); });
  for (const v1::ShellOrder& order : orders.shells()) shells_.Open(order);
  if (orders.list_images() != 0) reporter_.RequestImages(orders.list_images());
  if (orders.probe()) reporter_.RequestProbe();
}

bool Agent::HandBackIfGoingAway() {
  // Half of the shortest time that a cloud gives a machine to shut down.
  constexpr absl::Duration kLongestWait = absl::Seconds(15);
  notices_.ReadNotice();
  if (!reporter_.IsGoingAway()) return false;
  const absl::Time deadline = SteadyNow() + kLongestWait;
  // The first pause lets the notice reach the server, and an order that crossed it arrive.
  do {
    absl::SleepFor(absl::Milliseconds(250));
  } while (!attempts_.IsEmpty() && SteadyNow() < deadline);
  return true;
}

void Agent::Configure(const Settings& settings) {
  attempts_.Configure(ForAttempts(settings));
  reporter_.Configure(settings.host, ForAttempts(settings));
  cleaner_->Configure(settings);
  WarnIfProcessesAreOnlyCounted(settings.attempts);
  if (const auto keys = KeysNeedingRestart(settings_, settings); !keys.empty()) {
    LogWarning("only a restart changes ", absl::StrJoin(keys, ", "));
  }
}

void Agent::ProveAlive() {
  // These calls are made only to take their locks. Every order and every report needs one of them.
  attempts_.CountTaken();
  reporter_.CurrentHost();
  reports_.Post({});
}

}  // namespace buildml::agent
