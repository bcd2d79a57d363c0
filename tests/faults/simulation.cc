#include "tests/faults/simulation.h"

#include <memory>
#include <vector>

#include "server/scheduler/pools.h"
#include "tests/faults/cluster.h"
#include "tests/faults/flow.h"
#include "tests/faults/machine.h"

namespace buildml::faults {
namespace {

constexpr absl::Duration kLease = absl::Minutes(1);
// Runs and faults all begin within this time.
constexpr absl::Duration kStorm = absl::Minutes(2);

v1::Host HostOf(int64_t cpus, int64_t memory_gib, int gpus, const std::string& pool = "") {
  v1::Host host;
  host.set_arch("x86_64");
  host.set_engine("podman");
  host.set_pool(pool);
  host.set_caches_compiles(true);
  host.set_millicpus(cpus * 1000);
  host.set_memory_bytes(GiB(memory_gib).count());
  for (int number = 0; number < gpus; ++number) {
    v1::Device& device = *host.add_devices();
    device.set_id(absl::StrCat("gpu", number));
    device.set_kind("cuda");
  }
  return host;
}

class Simulation {
 public:
  Simulation(uint64_t seed, std::ostream* trace)
      : world_(seed, trace),
        referee_(world_, kLease),
        server_(world_, referee_,
                {.agent_lease = kLease, .queue_deadline = absl::Hours(2), .faults_to_suspend = 2},
                pipelines_) {}

  std::string Play() {
    AddRuns();
    AddMachine("large", HostOf(4, 12, 2));
    AddMachine("small", HostOf(2, 8, world_.Below(2)));
    if (world_.OneIn(4)) {
      v1::Host host = HostOf(2, 8, 1);
      host.set_ephemeral(true);
      AddMachine("ephemeral", std::move(host));
    }
    originals_ = machines_.size();
    if (world_.OneIn(3)) {
      cluster_ = std::make_unique<Cluster>(world_, referee_, server_);
      for (int faults = world_.Below(6); faults > 0; --faults) {
        world_.After(world_.UpTo(kStorm), [this] { cluster_->Strike(Outage()); });
      }
    }
    for (int faults = world_.Below(12); faults > 0; --faults) {
      world_.After(world_.UpTo(kStorm), [this] { Strike(); });
    }
    // Most steps of an attempt are too short for a fault at a random time to fall between them.
    for (const std::unique_ptr<Machine>& machine : machines_) {
      if (!world_.OneIn(3)) continue;
      const int points = world_.Below(20);
      machine->KillAgentLater(points, Outage());
    }
    const bool went_quiet = world_.RunUntil(world_.now() + absl::Hours(6));
    if (!world_.violation().empty()) return world_.violation();
    referee_.CheckEnd(server_.database());
    world_.Expect(went_quiet, "the fleet never came to rest");
    world_.Expect(server_.HasNoAllocations(), "resources are still set aside");
    for (const std::unique_ptr<Machine>& machine : machines_) {
      world_.Expect(machine->IsClean(), machine->name(), " was never told to forget an attempt");
    }
    world_.Expect(cluster_ == nullptr || cluster_->IsClean(), "a Pod was left in the cluster");
    return world_.violation();
  }

 private:
  void AddRuns() {
    bool has_fork = false;
    for (int number = 0, count = 2 + world_.Below(3); number < count; ++number) {
      pipelines_.push_back(Pipeline::Random(world_, number));
      AddFlow(world_, pipelines_.back());
      if (world_.OneIn(5)) pipelines_.back().AddGrowth(world_);
      has_fork = has_fork || server::IsForkScope(pipelines_.back().run.run().scope());
      world_.After(world_.UpTo(kStorm / 2), [this, number] { server_.Submit(pipelines_[number]); });
      for (int left = pipelines_.back().growth ? world_.Below(6) : 0; left > 0; --left) {
        world_.After(world_.UpTo(kStorm * 2),
                     [this, number] { server_.SteerGrowth(pipelines_[number]); });
      }
    }
    if (has_fork) AddMachine("outside", HostOf(4, 12, 2, server::kForkPool));
  }

  void AddMachine(const std::string& name, v1::Host host) {
    machines_.push_back(
        std::make_unique<Machine>(world_, referee_, server_, name, std::move(host)));
  }

  // As often well within a lease as beyond it.
  absl::Duration Outage() { return world_.UpTo(world_.OneIn(2) ? kLease / 10 : kLease * 3); }

  void Strike() {
    // Faults come in bursts, as the worst of them do.
    if (world_.OneIn(4)) world_.After(world_.UpTo(absl::Seconds(2)), [this] { Strike(); });
    const int pick = world_.Below(5);
    if (pick < 2) return StrikeServer();
    if (pick < 4) return StrikeMachine(*machines_[world_.Below(originals_)]);
    const server::RunId run{1 + world_.Below(pipelines_.size())};
    if (world_.OneIn(2)) return server_.Retry(run);
    if (world_.OneIn(3)) {
      world_.After(world_.UpTo(kLease), [this, run] { server_.Cancel(run, {}); });
    }
    server_.Cancel(run, world_.OneIn(2) ? std::vector<int>() : std::vector<int>{0});
  }

  void StrikeServer() {
    switch (world_.Below(6)) {
      case 0:
      case 1:
        return server_.Crash(Outage());
      case 2:
        return server_.CrashAfterCommit(Outage());
      case 3:
        return server_.FailCommits(world_.UpTo(absl::Seconds(15)));
      case 4:
        return server_.Freeze(Outage());
      default:
        return server_.RestoreFromCopy(world_.UpTo(absl::Seconds(30)));
    }
  }

  void StrikeMachine(Machine& machine) {
    switch (world_.Below(10)) {
      case 0:
      case 1:
        return machine.KillAgent(Outage());
      case 2:
      case 3:
      case 4:
        return machine.Partition(Outage());
      case 5:
        return machine.Clog(world_.UpTo(absl::Seconds(20)));
      case 6: {
        const bool wiped = world_.OneIn(3);
        return machine.Reboot(Outage(), wiped);
      }
      case 7:
      case 8: {
        const absl::Duration notice = world_.UpTo(kLease / 2);
        const absl::Duration outage = Outage();
        return machine.GoAway(notice, outage, world_.OneIn(3));
      }
      default: {
        Machine* const twin = machines_.emplace_back(machine.Twin(!world_.OneIn(3))).get();
        world_.After(world_.UpTo(kLease), [twin] { twin->SwitchOff(); });
      }
    }
  }

  World world_;
  Referee referee_;
  std::vector<Pipeline> pipelines_;
  Server server_;
  // The twins come last.
  std::vector<std::unique_ptr<Machine>> machines_;
  size_t originals_ = 0;
  // Null in most simulations.
  std::unique_ptr<Cluster> cluster_;
};

}  // namespace

std::string Simulate(uint64_t seed, std::ostream* trace) { return Simulation(seed, trace).Play(); }

}  // namespace buildml::faults
