// The parsers that take bytes from strangers, each with inputs to start from.

#ifndef TESTS_FUZZ_TARGETS_TARGETS_H_
#define TESTS_FUZZ_TARGETS_TARGETS_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::fuzz {

struct Target {
  std::string name;
  // Returns whether the input was accepted. Aborts if what came of it breaks a promise.
  bool (*run)(absl::string_view input);
  // Each is accepted, so that a search starts deep in the parser.
  std::vector<std::string> seeds;
};

std::vector<Target> WheelTargets();
std::vector<Target> PipelineTargets();
std::vector<Target> AgentTargets();
std::vector<Target> ManifestTargets();
std::vector<Target> CompilerTargets();
std::vector<Target> CompileStoreTargets();
std::vector<Target> UploadTargets();
Target BakeFileTarget();
Target WebhookTarget();
Target AppTokenTarget();
Target LfsPointerTarget();
Target ReleaseReplyTarget();
Target CurlTraceTarget();
Target CredentialsTarget();
Target ImportTarget();
Target PodTokenTarget();
Target PodWatchTarget();
Target LeaseTarget();

inline std::vector<Target> AllTargets() {
  std::vector<Target> targets = WheelTargets();
  for (Target& target : PipelineTargets()) targets.push_back(std::move(target));
  for (Target& target : AgentTargets()) targets.push_back(std::move(target));
  for (Target& target : ManifestTargets()) targets.push_back(std::move(target));
  for (Target& target : CompilerTargets()) targets.push_back(std::move(target));
  for (Target& target : CompileStoreTargets()) targets.push_back(std::move(target));
  for (Target& target : UploadTargets()) targets.push_back(std::move(target));
  targets.push_back(BakeFileTarget());
  targets.push_back(WebhookTarget());
  targets.push_back(AppTokenTarget());
  targets.push_back(LeaseTarget());
  targets.push_back(LfsPointerTarget());
  targets.push_back(PodTokenTarget());
  targets.push_back(PodWatchTarget());
  targets.push_back(CredentialsTarget());
  targets.push_back(ReleaseReplyTarget());
  targets.push_back(CurlTraceTarget());
  targets.push_back(ImportTarget());
  return targets;
}

}  // namespace buildml::fuzz

#endif  // TESTS_FUZZ_TARGETS_TARGETS_H_
