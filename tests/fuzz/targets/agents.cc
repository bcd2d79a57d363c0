#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "agent/compile/calls.h"
#include "agent/engine/containers/engine_disks.h"
#include "agent/engine/containers/kernel_options.h"
#include "agent/engine/containers/network_rules.h"
#include "agent/engine/containers/user_files.h"
#include "agent/host/cdi.h"
#include "agent/host/cloud_notices.h"
#include "agent/host/nvidia_smi.h"
#include "agent/host/podman_gpus.h"
#include "agent/reports/tally.h"
#include "agent/state/masker.h"
#include "common/api/pod_link.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

// It is accepted if it names a root of its own.
bool FuzzContainerdSettings(absl::string_view input) {
  const Path root = agent::ContainerdRoot(input);
  BUILDML_CHECK(root.is_absolute());
  return root != agent::ContainerdRoot("");
}

// The input is a secret, "|" and a log. It is accepted if something in the log is masked.
bool FuzzMasker(absl::string_view input) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(input, absl::MaxSplits('|', 1));
  const auto masked = [&halves](size_t piece) {
    agent::Masker masker;
    masker.Add(halves.first);
    std::string shown;
    for (size_t at = 0; at < halves.second.size(); at += piece) {
      shown += masker.Write(halves.second.substr(at, piece));
    }
    return shown + masker.Finish();
  };
  const std::string whole = masked(input.size());
  // A command takes effect at once, so what is held back before it depends on the cut.
  BUILDML_CHECK(halves.second.find("::add-mask::") != absl::string_view::npos ||
                whole == masked(1));
  return whole != halves.second;
}

bool FuzzRoutes(absl::string_view input) {
  const agent::ContainerNetwork network = agent::ContainerNetwork::Parse(input);
  BUILDML_CHECK(IsMadeOf(agent::NetworkRules(network, {}), " .,:;/-{}"));
  return !network.gateways.empty();
}

bool FuzzEngineHelp(absl::string_view input) {
  const std::vector<std::string> limits = agent::ParseDefaultUlimits(input);
  for (const std::string& limit : limits) {
    BUILDML_CHECK(limit.find('=') != std::string::npos && limit.find('\n') == std::string::npos);
  }
  return !limits.empty();
}

// The input is read as each kind of nvidia-smi's output.
bool FuzzNvidiaSmi(absl::string_view input) {
  const std::vector<agent::SmiRow> rows = agent::ParseSmiRows(input, "uuid,name");
  for (const agent::SmiRow& row : rows) BUILDML_CHECK(IsUtf8(row.at("uuid") + row.at("name")));
  const std::vector<agent::MigInstance> instances = agent::ParseMigInstances(input);
  for (const agent::MigInstance& instance : instances) {
    BUILDML_CHECK(instance.uuid.starts_with("MIG-") && IsUtf8(instance.uuid + instance.profile));
  }
  return agent::ParseMigIds(input, 0).has_value() || !rows.empty() || !instances.empty();
}

// The input is an image's /etc/passwd, "|" and its /etc/group. It is accepted if a user is added.
bool FuzzUserFiles(absl::string_view input) {
  const std::pair<std::string, std::string> halves = absl::StrSplit(input, absl::MaxSplits('|', 1));
  const auto files = agent::WithUser(halves.first + '\n' + '\0' + halves.second, "1234:video");
  if (!files) return false;
  BUILDML_CHECK(!agent::WithUser(files->passwd + '\0' + files->group, "1234"));
  return true;
}

// The input is what a Pod's job container sends its agent.
bool FuzzPodLink(absl::string_view input) {
  std::array<int, 2> ends = {};
  BUILDML_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Fd agent(ends[0]);
  send(Fd(ends[1]).get(), input.data(), input.size(), MSG_DONTWAIT);
  const std::optional<pod_link::Message> message = pod_link::Receive(agent.get());
  if (!message) return false;
  size_t size = sizeof(uint32_t);
  for (const std::string& field : message->fields) size += field.size() + 1;
  BUILDML_CHECK(size <= input.size());
  return true;
}

// The input is a job's file of compiler calls.
bool FuzzCalls(absl::string_view input) {
  const agent::CompileCalls calls =
      agent::ParseCompileCalls(input, [](absl::string_view text) { return std::string(text); });
  const v1::CompileUse& use = calls.use;
  BUILDML_CHECK(use.hits() + use.misses() + use.uncached() + use.failed() + use.mismatches() ==
                calls.profile.calls_size());
  BUILDML_CHECK(v1::CompileProfile().ParseFromString(calls.profile.SerializeAsString()));
  for (const v1::CompileCall& call : calls.profile.calls()) {
    BUILDML_CHECK(Printable(call.unit()) == call.unit());
  }
  return !calls.profile.calls().empty();
}

// The input is one of the files of NVIDIA's toolkit: a CDI file, or its settings.
bool FuzzCdi(absl::string_view input) {
  BUILDML_CHECK(agent::NvidiaHookSettings(input, true).find("]\nno-cgroups = true\n") !=
                std::string::npos);
  const std::vector<agent::CdiFile> files = {{"", agent::ParseCdiSpec(std::string(input))}};
  BUILDML_CHECK(IsMadeOf(agent::CdiNameOf(files, "GPU-a", {"/dev/nvidia0"}), "-_.:"));
  return files[0].spec.ok();
}

// The input is a notice of AWS or Azure. It is accepted if it evicts the Azure machine "vm".
bool FuzzCloudNotice(absl::string_view input) {
  const std::string azure = agent::FindAzureEviction(input, "vm").value_or("");
  for (const std::string& reason : {agent::DescribeAwsAction(input), azure}) {
    BUILDML_CHECK(Printable(reason) == reason);
  }
  return !azure.empty();
}

bool FuzzJunit(absl::string_view input) {
  agent::TestTally tally([](absl::string_view text) { return std::string(text); });
  if (!tally.Add("report.xml", input).ok()) return false;
  const v1::TestReport report = tally.Report();
  for (const v1::FailedTest& test : report.failures()) {
    BUILDML_CHECK(!test.name().empty() && Printable(test.name()) == test.name());
    BUILDML_CHECK(PrintableLines(test.message()) == test.message());
  }
  BUILDML_CHECK(IsUtf8(tally.PassedNames()));
  return true;
}

}  // namespace

std::vector<Target> AgentTargets() {
  return {
      {"masker",
       FuzzMasker,
       {R"(it's|+ echo 'it'\''s')", R"(a é😀<|"a+\u00e9\ud83d\ude00&lt;")", "secret|c2VjcmV0"}},
      {"junit",
       FuzzJunit,
       {R"(<testsuites><testsuite name="s" tests="1" errors="1"><testcase name="a"/>)"
        R"(<testcase name="a"><flakyFailure message="m">t</flakyFailure></testcase>)"
        R"(<testcase classname="c" name="b" status="fail"><failure/><system-out>o</system-out>)"
        R"(</testcase><error><![CDATA[e]]></error></testsuite></testsuites>)"}},
      {"nvidia_smi",
       FuzzNvidiaSmi,
       {"GPU-a, [N/A]", "GPU 0: A (UUID: GPU-a)\n MIG 1g.5gb Device 0: (UUID: MIG-x)",
        "Index : 0\nGPU Instance ID : 3\nCompute Instance ID : 0"}},
      {"calls", FuzzCalls, {"\n\7\n\3a.c\30\1\n\14\n\3b.c\30\2\42\3new"}},
      {"cdi",
       FuzzCdi,
       {"kind: nvidia.com/gpu\ncontainerEdits: {mounts: [{hostPath: /a}]}\n"
        "devices: [{name: '0', containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}}]"}},
      {"cloud_notice",
       FuzzCloudNotice,
       {R"({"action": "stop", "time": "t", "Events": [{"EventType": "Preempt", )"
        R"("Resources": ["vm"], "NotBefore": "t"}]})"}},
      {"engine_help", FuzzEngineHelp, {" --ulimit strings x (default [nofile=1:2,core=0])\n"}},
      {"containerd_settings", FuzzContainerdSettings, {"root = '/data/c' # x\n[grpc]\n"}},
      {"user_files", FuzzUserFiles, {"root:x:0:0::/root:/bin/sh|video:x:44:\n"}},
      {"pod_link", FuzzPodLink, {std::string("\n\0\0\0ready\0001\0002\0", 14)}},
      {"routes",
       FuzzRoutes,
       {"nameserver fe80::1%eth0\neth0 00000000 0100580A 0003 0 0 0 00000000 0 0 0\n"
        "20010db8008800000000000000000000 40 0 00 00000000000000000000000000000000 0 1 0 1 a"}}};
}

}  // namespace buildml::fuzz
