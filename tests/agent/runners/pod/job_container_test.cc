#include "agent/runners/pod/job_container.h"

#include "agent/os/files.h"
#include "agent/os/local_sockets.h"
#include "agent/setup/failures.h"
#include "common/api/pod_link.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// Stands in for the program in the job's container.
class Link {
 public:
  Fd Connect() const { return Ok(ConnectToLocalSocket(link.path() / pod_link::kSocket)); }
  absl::StatusOr<FileOwner> Admit() {
    return container.Admit(
        settings, [](const std::string&) {}, stop);
  }
  v1::Outcome FailureAfter(const std::vector<std::string>& answer) {
    const Fd job = Connect();
    REQUIRE(pod_link::Send(job.get(), answer));
    return SetUpFailure(Admit().status());
  }

  const TempDir link = Ok(TempDir::Create());
  JobContainer container{{.link = link.path()}};
  v1::ContainerSettings settings;
  Interrupt stop;
};

TEST_CASE_METHOD(Link, "the job's container is told its user and limits, and says who it is") {
  CHECK(MayRunProgram(link.path() / pod_link::kProgram));
  settings.set_user("builder:video");
  v1::Ulimit& limit = *settings.add_ulimits();
  limit.set_name("core");
  limit.set_hard(-1);
  const Fd job = Connect();
  REQUIRE(pod_link::Send(job.get(), {pod_link::kReady, "1000", "44"}));
  const FileOwner owner = Ok(Admit());
  CHECK(std::pair(owner.user, owner.group) == std::pair(1000U, 44U));
  CHECK(pod_link::Receive(job.get())->fields ==
        std::vector<std::string>{"builder:video", "core", "4", "0", "-1"});
}

TEST_CASE_METHOD(Link, "a refusal says whether another host may run the job") {
  const v1::Outcome invalid = FailureAfter({pod_link::kInvalid, "no such\nuser"});
  CHECK(invalid.failure() == v1::FAILURE_KIND_SETUP);
  CHECK(invalid.host_finding() == v1::HOST_FINDING_UNSPECIFIED);
  CHECK(invalid.message().find('\n') == std::string::npos);
  CHECK(FailureAfter({pod_link::kRefused, "too high"}).host_finding() ==
        v1::HOST_FINDING_REFUSES_JOB);
  CHECK_THAT(FailureAfter({pod_link::kReady, "-1", "0"}).message(), Has("did not answer"));
}

TEST_CASE_METHOD(Link, "a container that never starts is waited for until the job is stopped") {
  stop.Raise();
  CHECK(absl::IsCancelled(Admit().status()));
}

TEST_CASE_METHOD(Link, "a Pod without the link's volume fails only a job that needs it") {
  JobContainer missing({.link = link.path() / "missing"});
  CHECK_THAT(ErrorOf(missing.Admit(settings, {}, stop)), Has("cannot give the job's container"));
}

}  // namespace
}  // namespace buildml::agent
