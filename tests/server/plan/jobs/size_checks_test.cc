#include "server/plan/jobs/size_checks.h"

#include "common/api/message_sizes.h"
#include "server/plan/jobs/planning_budget.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("an order's size counts the secrets and logins that are added when it is sent") {
  v1::JobSpec spec;
  spec.mutable_image()->set_reference("registry.example/image");
  spec.add_inputs()->set_path(std::string(MiB(7).count(), 'p'));
  const Bytes room = kLargestOrder - SizeOf(spec);
  Ok(CheckOrderSize(spec, room, {}));
  CHECK_THAT(ErrorOf(CheckOrderSize(spec, room + Bytes(1), {})),
             Has("is the values of its secrets"));

  RegistryRule rule;
  rule.login.set_password(std::string(MiB(5).count(), 'p'));
  Ok(CheckOrderSize(spec, Bytes(), {rule}));
  CHECK_THAT(ErrorOf(CheckOrderSize(spec, MiB(5), {rule})),
             Has("is the list of files from the jobs that it needs"));
}

TEST_CASE("a release and a run have limits of size") {
  records::Release release;
  release.mutable_publish()->add_files()->set_path(std::string(kLargestOrder.count(), 'p'));
  CHECK_THAT(ErrorOf(CheckReleaseSize(release)), Has("is the list of its files"));

  v1::Run run;
  (*run.mutable_params())["a"].resize((kLargestRun - KiB(1)).count());
  Ok(CheckRunSize(run));
  (*run.mutable_params())["b"].resize(KiB(1).count());
  CHECK_THAT(ErrorOf(CheckRunSize(run)), Has("is its params"));
}

TEST_CASE("a run keeps the budget of its submission until it is retried") {
  const auto first = NewPlanningBudget({}, "owner");
  RunBudget budget(first);
  v1::Run run;
  run.set_attempt(1);
  CHECK(&budget.For(run, {}) == first.get());
  run.set_attempt(2);
  const WorkBudget* const second = &budget.For(run, {});
  CHECK(second != first.get());
  CHECK(&budget.For(run, {}) == second);
}

}  // namespace
}  // namespace buildml::server
