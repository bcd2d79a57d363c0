#include "common/api/pod_builder_contract.h"

#include "absl/strings/str_replace.h"

namespace buildml::pod_contract {
namespace {

// As PID 1, the shell gets only the signals that it traps. Kubernetes masks parts of /proc, so
// steps cannot have a new one. The two variables lift BuildKit's limits on a step's output.
constexpr char kBuilderScript[] = R"sh(trap 'exit 0' TERM
cd @MOUNT || exit
until touch @WAITING 2>/dev/null && [ -p @LIFE ]; do sleep 0.05; done
exec >@OUTPUT 2>&1
{ read -r _ <@LIFE; kill $$; } &
cat ~/.config/buildkit/buildkitd.toml @SETTINGS >buildkitd.toml 2>/dev/null
export BUILDKIT_STEP_LOG_MAX_SIZE=-1 BUILDKIT_STEP_LOG_MAX_SPEED=-1
rootlesskit buildkitd --config "$PWD/buildkitd.toml" --root "$PWD/data" \
  --addr "unix://$PWD/@SOCKET" --oci-worker-gc=false --oci-worker-no-process-sandbox \
  $BUILDKITD_FLAGS &
wait $!
echo "@EXITED $?"
)sh";

}  // namespace

std::vector<std::string> BuilderCommand() {
  return {"/bin/sh", "-c",
          absl::StrReplaceAll(kBuilderScript, {{"@MOUNT", kBuilderMount},
                                               {"@WAITING", kBuilderIsWaiting},
                                               {"@LIFE", kBuilderLife},
                                               {"@OUTPUT", kBuilderOutput},
                                               {"@SETTINGS", kBuilderSettings},
                                               {"@SOCKET", kBuilderSocket},
                                               {"@EXITED", kBuilderExited}})};
}

}  // namespace buildml::pod_contract
