#include "server/forge/statuses/combine.h"

#include <map>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

constexpr v1::StatusState kPassed = v1::STATUS_STATE_SUCCEEDED;
constexpr v1::StatusState kFailed = v1::STATUS_STATE_FAILED;
constexpr v1::StatusState kCancelled = v1::STATUS_STATE_CANCELLED;

using StatesByName = std::map<std::string, v1::StatusState>;

// The sources are in the order of their deliveries, and the last is the one that has changed.
StatesByName Combined(const std::vector<std::pair<std::string, v1::StatusState>>& states) {
  v1::Repo repo;
  repo.set_default_branch("main");
  repo.add_protected_refs("main");
  repo.add_protected_refs("refs/tags/v*");
  std::vector<StatusSource> sources;
  for (const auto& [ref, state] : states) {
    sources.push_back({ref, ref.starts_with("refs/pull/"), std::ssize(sources) + 1});
    sources.back().status.set_context("ci (push)");
    sources.back().status.set_state(state);
  }
  StatesByName shown;
  for (const StatusSource& one : CombineStatuses(repo, sources, states.back().first)) {
    shown[one.status.context()] = one.status.state();
  }
  return shown;
}

TEST_CASE("the shared name speaks for the most trusted ref") {
  CHECK(Combined({{"refs/heads/main", kPassed}, {"refs/tags/v1", kFailed}}) ==
        StatesByName{{"ci (push)", kPassed}, {"ci (push, tag v1)", kFailed}});
  CHECK(Combined({{"refs/tags/v1", kFailed}, {"refs/heads/v1", kPassed}}) ==
        StatesByName{{"ci (push)", kFailed}, {"ci (push, v1)", kPassed}});
  CHECK(Combined({{"refs/heads/topic", kFailed}, {"refs/heads/main", kPassed}}) ==
        StatesByName{{"ci (push)", kPassed}, {"ci (push, main)", kPassed}});
}

TEST_CASE("among equals a failure stays, and a cancellation only until the next run") {
  CHECK(
      Combined({{"refs/pull/1/head", kFailed}, {"refs/pull/2/head", kPassed}}) ==
      StatesByName{{"ci (push)", kFailed}, {"ci (push, #1)", kFailed}, {"ci (push, #2)", kPassed}});
  CHECK(Combined({{"refs/heads/a", kCancelled}, {"refs/heads/b", kPassed}})["ci (push)"] ==
        kPassed);
  CHECK(Combined({{"refs/heads/a", kPassed}, {"refs/heads/b", kCancelled}})["ci (push)"] ==
        kCancelled);
}

TEST_CASE("long refs that start alike get short names that differ") {
  const std::string start = "refs/heads/" + std::string(300, 'a');
  const StatesByName shown = Combined({{start + "1", kFailed}, {start + "2", kPassed}});
  CHECK(shown.size() == 3);
  for (const auto& [name, state] : shown) CHECK(name.size() < 255);
}

}  // namespace
}  // namespace buildml::server
