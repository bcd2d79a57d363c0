#include "server/loop/server_step.h"

#include <future>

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

}  // namespace
}  // namespace buildml::server
