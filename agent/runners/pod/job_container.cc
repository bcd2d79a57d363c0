#include "agent/runners/pod/job_container.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/os/local_sockets.h"
#include "agent/os/pipes.h"
#include "agent/os/resource_limits.h"
#include "agent/setup/failures.h"
#include "common/api/pod_link.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"

// Defined in embedded.c.
extern "C" const char buildml_pod_program_start[], buildml_pod_program_end[];

namespace buildml::agent {
namespace {

// The log tells of a wait for the container that is longer than this.
constexpr absl::Duration kUnnotedWait = absl::Seconds(3);
constexpr absl::Duration kAnswerTimeout = absl::Seconds(30);
constexpr size_t kLongestReason = 500;

absl::StatusOr<Fd> OpenLink(const Path& folder) {
  // The socket comes first, so that a program which finds none knows that the agent has gone.
  ASSIGN_OR_RETURN(Fd listener, ListenInFolder(folder / pod_link::kSocket));
  RETURN_IF_ERROR(WritePodProgram(folder / pod_link::kProgram));
  if (MayRunProgram(folder / pod_link::kProgram)) return listener;
  return absl::PermissionDeniedError("the node lets no program run from an emptyDir volume");
}

absl::StatusOr<std::vector<std::string>> RequestFor(const v1::ContainerSettings& settings) {
  std::vector<std::string> fields = {settings.user()};
  for (const v1::Ulimit& limit : settings.ulimits()) {
    const std::optional<int> resource = ResourceNumber(limit.name());
    if (!resource) {
      return absl::InvalidArgumentError("container.ulimits has the unknown " + Quote(limit.name()));
    }
    fields.insert(fields.end(), {limit.name(), absl::StrCat(*resource), absl::StrCat(limit.soft()),
                                 absl::StrCat(limit.hard())});
  }
  return fields;
}

absl::StatusOr<FileOwner> ReadAnswer(const std::vector<std::string>& fields) {
  FileOwner owner;
  if (fields.size() == 3 && fields[0] == pod_link::kReady &&
      absl::SimpleAtoi(fields[1], &owner.user) && absl::SimpleAtoi(fields[2], &owner.group)) {
    return owner;
  }
  if (fields.size() != 2) return absl::UnavailableError("the job's container did not answer");
  absl::Status refusal = absl::FailedPreconditionError(Shorten(fields[1], kLongestReason));
  return fields[0] == pod_link::kRefused ? AsRefusedByHost(std::move(refusal)) : refusal;
}

}  // namespace

absl::Status WritePodProgram(const Path& path) {
  const Path draft = path.string() + ".draft";
  const absl::string_view program(buildml_pod_program_start,
                                  buildml_pod_program_end - buildml_pod_program_start);
  RETURN_IF_ERROR(WriteFile(draft, program, 0755));
  return Rename(draft, path);
}

JobContainer::JobContainer(Volumes volumes)
    : shared_(std::move(volumes.shared)),
      caches_(shared_, std::move(volumes.caches)),
      listener_(OpenLink(volumes.link)) {}

absl::StatusOr<FileOwner> JobContainer::Admit(const v1::ContainerSettings& settings,
                                              const Note& note, const Interrupt& stop) {
  RETURN_IF_ERROR(Annotate(listener_.status(), "cannot give the job's container its program"));
  ASSIGN_OR_RETURN(const std::vector<std::string> request, RequestFor(settings));
  const auto await = [&](absl::Duration timeout) {
    return WaitForInput({listener_->get(), stop.fd()}, timeout).ready(0) || stop.raised();
  };
  const absl::Time start = SteadyNow();
  if (!await(kUnnotedWait)) {
    note("waiting for Kubernetes to pull the image and start the job's container");
    while (!await(absl::InfiniteDuration())) continue;
    RETURN_IF_ERROR(stop.Check());
    note("the container started after " + HumanDuration(SteadyNow() - start));
  }
  RETURN_IF_ERROR(stop.Check());
  connection_ = AcceptConnection(listener_->get());
  LimitWaits(connection_.get(), kAnswerTimeout);
  if (!pod_link::Send(connection_.get(), request)) return ReadAnswer({});
  const std::optional<pod_link::Message> answer = pod_link::Receive(connection_.get());
  return ReadAnswer(answer ? answer->fields : std::vector<std::string>());
}

}  // namespace buildml::agent
