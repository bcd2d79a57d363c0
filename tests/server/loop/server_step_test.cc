#include "server/loop/server_step.h"

#include <future>
#include <latch>

#include "server/loop/step_pool.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

// Runs `work` as a step, and then posts an answer that counts itself.
class CountingStep final : public ServerStep {
 public:
  explicit CountingStep(std::function<void(StepContext&)> work) : work_(std::move(work)) {}

  void Run(StepContext& context) override {
    work_(context);
    context.Post([this](LoopContext&) {
      ++answers;
      return absl::OkStatus();
    });
    posted.set_value();
  }

  int answers = 0;
  std::promise<void> posted;

 private:
  const std::function<void(StepContext&)> work_;
};

// How many of the step's answers the loop ran.
int AnswersOf(const CancelFlag& cancelled, std::function<void(StepContext&)> work) {
  auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  Ok(Migrate(*database, Migrations()));
  Loop loop({}, std::move(database));
  Ok(loop.Start({}));
  StepPool pool(loop, {});
  const auto step = std::make_shared<CountingStep>(std::move(work));
  const std::future<void> posted = step->posted.get_future();
  pool.Start("", step, cancelled);
  posted.wait();
  loop.Stop();
  return step->answers;
}

TEST_CASE("a step with time left goes on, and its answer is run") {
  bool stopped = true;
  CHECK(AnswersOf({}, [&stopped](StepContext& context) {
          context.SetTimeLimit(absl::Hours(1));
          stopped = context.ShouldStop();
        }) == 1);
  CHECK_FALSE(stopped);
}

TEST_CASE("a step past its deadline is told to stop, and still answers") {
  bool stopped = false;
  CHECK(AnswersOf({}, [&stopped](StepContext& context) {
          context.SetTimeLimit(-absl::Seconds(1));
          stopped = context.ShouldStop();
        }) == 1);
  CHECK(stopped);
}

TEST_CASE("a cancelled step is told to stop, and its answer is dropped") {
  const CancelFlag cancelled;
  bool stopped = false;
  CHECK(AnswersOf(cancelled, [&](const StepContext& context) {
          cancelled.Raise();
          stopped = context.ShouldStop();
        }) == 0);
  CHECK(stopped);
}

TEST_CASE("a pool is stuck only while steps wait behind threads that do not move") {
  Loop loop({}, Ok(Database::Open(":memory:", Database::Access::kWrite)));
  std::latch release(1);
  StepPool pool(loop, {.threads = 1});
  const auto block = [&release](StepContext&) { release.wait(); };
  std::latch begun(1);
  pool.Start("", std::make_shared<CountingStep>([&](StepContext& context) {
               begun.count_down();
               block(context);
             }),
             {});
  begun.wait();
  CHECK_FALSE(pool.IsStuck(absl::ZeroDuration()));
  pool.Start("", std::make_shared<CountingStep>(block), {});
  CHECK(pool.IsStuck(absl::ZeroDuration()));
  CHECK_FALSE(pool.IsStuck(absl::Hours(1)));
  release.count_down();
}

TEST_CASE("a loop is unhealthy while one batch outlasts the patience") {
  auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  Ok(Migrate(*database, Migrations()));
  Loop loop({}, std::move(database));
  Ok(loop.Start({}));
  const absl::Status within =
      loop.Call([&loop](LoopContext&) { return loop.Health(-absl::Seconds(1)); });
  CHECK_THAT(testing::ErrorOf(within), testing::Has("stuck"));
  Ok(loop.Call([&loop](LoopContext&) { return loop.Health(); }));
  loop.Stop();
  Ok(loop.Health(-absl::Seconds(1)));
}

}  // namespace
}  // namespace buildml::server
