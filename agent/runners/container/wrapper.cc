#include "agent/runners/container/wrapper.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "agent/compile/variables.h"
#include "agent/engine/containers/mounts.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "agent/runners/container/script_defaults.h"
#include "agent/runners/supervisor/outcome.h"
#include "agent/setup/thread_pools.h"
#include "common/api/pod_link.h"
#include "common/base/shell.h"

namespace buildml::agent {
namespace {

// The wrapper script. It uses only POSIX sh's built-ins and `sleep`, because an image may have
// nothing else. Variables are prefixed or kept in subshells so that they cannot replace one of the
// image's.
constexpr char kWrapper[] = R"sh(
buildml_control=/buildml/control
# In a Pod, the path of buildml-pod.
buildml_pod=@POD_PROGRAM@
# Only as PID 1 of its own namespace does "kill -1" reach the job and nothing else.
if [ $$ != 1 ]; then
  echo "the container does not have a PID namespace of its own" >&2
  exit 1
fi
exec 2>/dev/null </dev/null
# PID 1 gets only the signals that it catches, and a shell catches this one.
trap '' INT
# No engine removes a Pod's container, so it ends when the supervisor hangs up.
[ -z "$buildml_pod" ] || trap 'exit 0' @HANG_UP_SIGNAL@
@SOURCE_DEFAULTS@

tell() { echo "$*" >"$buildml_control/events"; }

# Nothing on the way to a report forks, because a job may have used up its processes.
locate() {
  buildml_group=/sys/fs/cgroup buildml_own=
  while IFS=: read -r buildml_key buildml_controllers buildml_path; do
    case ,$buildml_controllers, in
      *,$1,*) buildml_group=/sys/fs/cgroup/$1 buildml_own=$buildml_path; break ;;
      ,,) buildml_own=$buildml_path ;;
    esac
  done </proc/self/cgroup
  # A privileged container may see the host's whole hierarchy.
  [ -d "$buildml_group$buildml_own" ] && buildml_group=$buildml_group$buildml_own
}
locate memory; buildml_memory=$buildml_group
locate cpuacct; buildml_cpu=$buildml_group
locate pids; buildml_pids=$buildml_group

measure() {
  buildml_held=0 buildml_cache=0 buildml_peak=0 buildml_kills=0 buildml_refused=0
  for buildml_file in "$buildml_memory/memory.stat" "$buildml_memory/memory.events" \
      "$buildml_memory/memory.oom_control" "$buildml_cpu/cpu.stat"; do
    [ -r "$buildml_file" ] && while read -r buildml_key buildml_value; do
      case $buildml_key in
        active_anon | inactive_anon | unevictable) buildml_held=$((buildml_held + buildml_value)) ;;
        active_file | inactive_file | slab_reclaimable)
          buildml_cache=$((buildml_cache + buildml_value)) ;;
        oom_kill) buildml_kills=$buildml_value ;;
        usage_usec) tell cpu "$buildml_value" ;;
      esac
    done <"$buildml_file"
  done
  # Cgroup v1 gives the kernel's caches only within all of the kernel's memory.
  read -r buildml_value <"$buildml_memory/memory.kmem.usage_in_bytes" &&
    buildml_cache=$((buildml_cache + buildml_value))
  for buildml_file in "$buildml_memory/memory.peak" "$buildml_memory/memory.max_usage_in_bytes"; do
    [ -r "$buildml_file" ] && read -r buildml_peak <"$buildml_file"
  done
  tell memory "$buildml_held" "$buildml_cache" "$buildml_peak" "$buildml_kills"
  read -r buildml_value <"$buildml_cpu/cpuacct.usage" && tell cpu $((buildml_value / 1000))
  read -r buildml_key buildml_refused <"$buildml_pids/pids.events" && tell forks "$buildml_refused"
}

widen() { [ -e "$buildml_control/sparing" ] || buildml_earlier=; }

enter() ( "$buildml_pod" enter "$1" </dev/null >/dev/null @LINK@>&- & )

obey() {
  # The "kill 0" of a script that has no process group of its own must not end this.
  trap '' HUP INT TERM
  while read -r order; do
    case $order in
      measure) measure ;;
      TERM) widen; terminate ;;
      KILL) widen; kill_all ;;
      shell*) enter "${order#shell }" ;;
    esac
  done <"$buildml_control/orders"
  [ -z "$buildml_pod" ] || kill -KILL -1
}

# Whether process $1 is among buildml_earlier, or descends from one of them.
is_earlier() {
  while [ "$1" -gt 1 ]; do
    case "$buildml_earlier " in *" $1 "*) return 0 ;; esac
    read -r buildml_value <"/proc/$1/stat" || return 1
    buildml_value=${buildml_value##*) }
    buildml_value=${buildml_value#* }
    set -- "${buildml_value%% *}"
  done
  return 1
}

# Lists the job's filters and its other processes, and sets buildml_open if any has the log open.
# Those of earlier scripts are left out.
survey() {
  buildml_open= buildml_filters= buildml_daemons=
  kill -0 -1 || return
  for buildml_process in /proc/[0-9]*; do
    [ "$buildml_process" = /proc/1 ] || [ "$buildml_process" -ef /proc/self ] && continue
    read -r buildml_value <"$buildml_process/stat" || continue
    case ${buildml_value##*) } in Z*) continue ;; esac
    [ -n "$buildml_earlier" ] && is_earlier "${buildml_process#/proc/}" && continue
    if [ -p "$buildml_process/fd/0" ]; then
      buildml_filters="$buildml_filters ${buildml_process#/proc/}"
    else
      buildml_daemons="$buildml_daemons ${buildml_process#/proc/}"
    fi
    # Another user's descriptors are hidden, and the log may be among them.
    [ -d "$buildml_process/root" ] || buildml_open=1
    for buildml_file in "$buildml_process"/fd/*; do
      [ "$buildml_file" -ef /proc/1/fd/1 ] && buildml_open=1
    done
  done
}

# In hundredths of a second.
clock() {
  read -r buildml_now buildml_value </proc/uptime && buildml_now=${buildml_now%.*}${buildml_now#*.}
}

# Waits for the processes that have the log open, and fails if time runs out.
drain() {
  clock || return 0
  buildml_start=$buildml_now
  while survey; [ -n "$buildml_open" ] && clock; do
    buildml_limit=@FILTER_DRAIN_TIME@
    [ -z "$buildml_daemons" ] || buildml_limit=@DAEMON_DRAIN_TIME@
    [ $((buildml_now - buildml_start)) -lt "$buildml_limit" ] || return 1
    sleep 0.02 || sleep 1
  done
}

any_left() {
  [ -n "$buildml_earlier" ] || { kill -0 -1; return; }
  survey
  [ -n "$buildml_filters$buildml_daemons" ]
}

kill_all() {
  [ -n "$buildml_earlier" ] || { kill -KILL -1; return; }
  # Each round can miss a process that was just being forked.
  for buildml_round in 1 2 3 4 5; do
    any_left && kill -KILL $buildml_filters $buildml_daemons
  done
}

terminate() {
  survey
  [ -n "$buildml_filters$buildml_earlier" ] && clock || { kill -TERM -1; return; }
  kill -TERM $buildml_daemons
  buildml_start=$buildml_now
  for buildml_process in $buildml_filters; do
    while kill -0 "$buildml_process" && clock &&
      [ $((buildml_now - buildml_start)) -lt @FILTER_STOP_DELAY@ ]; do sleep 0.02 || sleep 1; done
    kill -TERM "$buildml_process"
  done &
}

# Becomes the script, so call it in a subshell.
script() {
  exec 2>&1 @LINK@>&-
  trap - INT
  tell started
  # Programs are found before the job's variables can change PATH.
  if buildml_shell=$(command -v bash); then
    set -- "$buildml_shell" -eo pipefail "$buildml_control/$1"
  else
    set -- /bin/sh -e "$buildml_control/$1"
  fi
  if buildml_value=$(command -v setsid); then set -- "$buildml_value" "$@"; fi
  . "$buildml_control/env"
  . "$buildml_control/@SCRIPT_SET_UP@"
  exec "$@"
}

follow() {
  obey &
  buildml_obey=$!
  # A script's "kill 0" must spare earlier scripts' processes, so it needs a process group of its
  # own. Without setsid, job control gives it one, in a shell that has that without a terminal.
  command -v setsid >/dev/null || set -m
  case $- in
    # Under job control, bash would exit with a foreground script that SIGINT ends.
    *m*) script "$1" & set +m; wait $! ;;
    *) (script "$1") ;;
  esac
  buildml_status=$?
  measure
  buildml_excess=
  [ "$buildml_refused" = "$buildml_refused_before" ] || { buildml_excess=1; kill -KILL -1; }
  buildml_refused_before=$buildml_refused
  kill -KILL "$buildml_obey"
  wait "$buildml_obey"
  if [ -e "$buildml_control/stopping" ] || [ -n "$buildml_excess" ]; then
    widen
    while any_left && [ ! -e "$buildml_control/killing" ]; do sleep 0.05 || sleep 1; done
    kill_all
  fi
  tell ended "$buildml_status"
}

mark() {
  drain
  buildml_earlier=
  survey
  buildml_earlier=$buildml_filters$buildml_daemons
  [ -n "$buildml_open" ] || tell quiet
  echo '@MARK@'
}

# Older versions of Bazel do not read $BAZELRC. The image's own settings stay, and a user who may
# not write the file goes without.
if [ -e "$buildml_control/configure-bazel" ] && [ ! -L /etc/bazel.bazelrc ]; then
  read -r buildml_value </buildml/compile/bazelrc &&
    printf '\n%s\n' "$buildml_value" >>/etc/bazel.bazelrc
fi

measure
buildml_refused_before=$buildml_refused
buildml_earlier=
tell ready
while read -r buildml_command buildml_script <"$buildml_control/commands"; do
  case $buildml_command in
    run) follow "$buildml_script" ;;
    mark) mark ;;
    shell) enter "$buildml_script" ;;
    *) break ;;
  esac
done
buildml_earlier=
# A daemon keeps a filter's input open, and the filter may hold its output back until that ends.
if ! drain && [ -n "$buildml_daemons" ]; then
  kill -KILL $buildml_daemons
  drain
fi
[ -z "$buildml_open" ] || [ -n "$buildml_daemons" ] || tell cut
# The supervisor sees this process end before the kernel has ended the others.
[ -z "$buildml_pod" ] || kill -KILL -1 || true
)sh";

std::string Hundredths(absl::Duration time) { return absl::StrCat(time / absl::Milliseconds(10)); }

// A script that exports the job's variables. Passed in a file, their values appear in no argument
// list and not in the container's configuration.
std::string Exports(const Job& job) {
  std::string text =
      ScriptVariables{.values = {job.launch.env().begin(), job.launch.env().end()}}.Exports();
  for (const ListEntry& entry : CompileVariablesAt(job, kCompileMount).list_entries) {
    absl::StrAppend(&text, absl::Substitute("export $0=\"$1$${$0:+$2$$$0}\"\n", entry.name,
                                            entry.value, entry.separator));
  }
  for (const auto& [name, value] : ThreadPoolVariables(job)) {
    absl::StrAppend(&text, absl::Substitute("export $0=\"$${$0-$1}\"\n", name, value));
  }
  return text;
}

}  // namespace

absl::Status WriteWrapperFiles(const Job& job) {
  const Path control = job.folder.control();
  const std::string pod_program =
      job.launch.in_pod() ? absl::StrCat(pod_link::kFolder, "/", pod_link::kProgram) : "";
  const std::string wrapper =
      absl::StrReplaceAll(kWrapper, {{"@FILTER_DRAIN_TIME@", Hundredths(kFilterDrainTime)},
                                     {"@FILTER_STOP_DELAY@", Hundredths(kFilterStopDelay)},
                                     {"@DAEMON_DRAIN_TIME@", Hundredths(kDaemonDrainTime)},
                                     {"@SOURCE_DEFAULTS@", SourceScriptDefaults()},
                                     {"@SCRIPT_SET_UP@", kScriptSetUpFile},
                                     {"@POD_PROGRAM@", pod_program},
                                     {"@HANG_UP_SIGNAL@", absl::StrCat(SIGIO)},
                                     {"@LINK@", absl::StrCat(pod_link::kWrapperDescriptor)},
                                     {"@MARK@", absl::StripSuffix(OutputMark(job), "\n")}});
  RETURN_IF_ERROR(WriteFile(control / "wrapper", wrapper));
  RETURN_IF_ERROR(WriteScriptDefaults(job));
  RETURN_IF_ERROR(WriteFile(control / "env", Exports(job)));
  // The change to Bazel's file would be part of a committed image.
  if (ConfiguresBazel(job) && !job.spec().has_commit_image()) {
    RETURN_IF_ERROR(WriteFile(control / "configure-bazel", ""));
  }
  RETURN_IF_ERROR(MakeFifo(control / "commands", 0644));
  RETURN_IF_ERROR(MakeFifo(control / "events", 0622));
  return MakeFifo(control / "orders", 0644);
}

absl::Status WriteScriptFiles(const Job& job, const Script& script) {
  std::string text;
  // The wrapper empties these files, since their folder may no longer be this user's.
  if (!job.spec().steps().empty()) {
    text = R"(true >"$BUILDML_OUTPUT"; true >"$BUILDML_ENV"; true >"$BUILDML_PATH")"
           "\n";
  }
  if (!script.directory.empty()) {
    absl::StrAppend(&text, "cd ", ShellQuoted(script.directory),
                    " 2>/dev/null || { tell no-directory; exit 1; }\n");
  }
  return WriteFile(job.folder.control() / kScriptSetUpFile, text + script.variables.Exports());
}

std::string OutputMark(const Job& job) {
  return absl::StrCat("\036buildml-mark-", job.assignment.attempt_id(), "\n");
}

}  // namespace buildml::agent
