#include "agent/runners/wrapper.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/state/files.h"

namespace buildml::agent {
namespace {

// POSIX sh, and but for `sleep` only its built-ins, because an image may have nothing else.
// Variables are prefixed or kept in subshells so that they cannot replace one of the image's.
constexpr char kWrapper[] = R"sh(
buildml_control=/buildml/control
# Only as PID 1 of its own namespace does "kill -1" reach the job and nothing else.
if [ $$ != 1 ]; then
  echo "the container does not have a PID namespace of its own" >&2
  exit 1
fi
exec 2>/dev/null </dev/null

tell() { echo "$*" >"$buildml_control/events"; }

measure() (
  group=/sys/fs/cgroup
  own=
  while IFS=: read -r _ controllers path; do
    case ,$controllers, in
      *,memory,*) group=/sys/fs/cgroup/memory own=$path; break ;;
      ,,) own=$path ;;
    esac
  done </proc/self/cgroup
  # A privileged container may see the host's whole hierarchy.
  [ -d "$group$own" ] && group=$group$own
  held=0 cache=0 peak=0 kills=0
  for file in memory.stat memory.events memory.oom_control; do
    [ -r "$group/$file" ] && while read -r key value; do
      case $key in
        active_anon | inactive_anon) held=$((held + value)) ;;
        active_file | inactive_file) cache=$((cache + value)) ;;
        oom_kill) kills=$value ;;
      esac
    done <"$group/$file"
  done
  for file in memory.peak memory.max_usage_in_bytes; do
    [ -r "$group/$file" ] && read -r peak <"$group/$file"
  done
  tell memory "$held" "$cache" "$peak" "$kills"
)

obey() {
  # A script's own "kill 0" must not end this.
  trap '' HUP INT TERM
  while read -r order; do
    if [ "$order" = measure ]; then measure; else kill "-$order" -1; fi
  done <"$buildml_control/orders"
}

script() (
  exec 2>&1
  [ "$1" = run ] && tell started
  # The shell is found before the job's variables can change PATH.
  if buildml_shell=$(command -v bash); then
    set -- "$buildml_shell" -eo pipefail "$buildml_control/$1"
  else
    set -- /bin/sh -e "$buildml_control/$1"
  fi
  . "$buildml_control/env"
  exec "$@"
)

measure
obey &
buildml_obey=$!
script run
buildml_status=$?
kill -KILL "$buildml_obey"
wait "$buildml_obey"
if [ -e "$buildml_control/stopping" ]; then
  while kill -0 -1 && [ ! -e "$buildml_control/killing" ]; do sleep 0.05 || sleep 1; done
  kill -KILL -1
fi
measure
tell run "$buildml_status"
buildml_status=0
if [ -s "$buildml_control/finally" ]; then
  script finally
  buildml_status=$?
  measure
fi
tell finally "$buildml_status"
)sh";

// Through a file, values appear in no argument list and not in the container's configuration.
std::string Exports(const records::Launch& launch) {
  std::string text;
  for (const auto& [name, value] : launch.env()) {
    // With "command", a name that is read-only in this shell does not end it.
    absl::StrAppend(&text, "command export ", name, "='",
                    absl::StrReplaceAll(value, {{"'", "'\\''"}}), "'\n");
  }
  return text;
}

}  // namespace

absl::Status WriteWrapperFiles(const Job& job) {
  const Path control = job.folder.control();
  RETURN_IF_ERROR(WriteFile(control / "wrapper", kWrapper));
  RETURN_IF_ERROR(WriteFile(control / "env", Exports(job.launch)));
  RETURN_IF_ERROR(MakeFifo(control / "events", 0622));
  return MakeFifo(control / "orders", 0644);
}

}  // namespace buildml::agent
