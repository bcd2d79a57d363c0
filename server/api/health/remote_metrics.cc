#include "server/api/health/remote_metrics.h"

#include <algorithm>
#include <functional>

#include "server/api/health/gauges.h"

namespace buildml::server {
namespace {

constexpr size_t kMostNamedRemotes = 32;

}  // namespace

std::string RenderRemotes(std::vector<RemoteCalls::Usage> remotes) {
  std::ranges::stable_sort(remotes, std::greater(), &RemoteCalls::Usage::longest_wait);
  // "other" is there even when it is empty, so that the metrics always are.
  RemoteCalls::Usage other = {.remote = "other"};
  for (size_t at = kMostNamedRemotes; at < remotes.size(); ++at) {
    other.running += remotes[at].running;
    other.queued += remotes[at].queued;
    other.longest_wait = std::max(other.longest_wait, remotes[at].longest_wait);
    other.pause = std::max(other.pause, remotes[at].pause);
  }
  remotes.resize(std::min(remotes.size(), kMostNamedRemotes));
  remotes.push_back(other);
  Gauges gauges;
  for (const RemoteCalls::Usage& usage : remotes) {
    const Labels labels = {{"remote", usage.remote}};
    constexpr char kHelp[] = "Calls to a git host, an LFS server or a registry.";
    gauges.Add("buildml_remote_calls", kHelp, WithLabel(labels, "state", "running"), usage.running);
    gauges.Add("buildml_remote_calls", kHelp, WithLabel(labels, "state", "queued"), usage.queued);
    gauges.Add("buildml_remote_wait_seconds", "How long the oldest of them has waited.", labels,
               absl::ToDoubleSeconds(usage.longest_wait));
    gauges.Add("buildml_remote_pause_seconds", "The rest of the pause that the remote asked for.",
               labels, absl::ToDoubleSeconds(usage.pause));
  }
  return gauges.Render();
}

}  // namespace buildml::server
