#include "common/pipeline/job_status.h"

#include <algorithm>
#include <optional>

namespace buildml::pipeline {
namespace {

// The truth of a condition in a cancelled run, or nullopt if the status functions do not settle it.
// `failure` is the value of failure().
std::optional<bool> TruthOnceCancelled(const Expression& expression, std::optional<bool> failure) {
  const auto side = [&](int index) {
    return TruthOnceCancelled(expression.operands[index], failure);
  };
  switch (expression.operation) {
    case Operation::kAlways:
    case Operation::kCancelled:
      return true;
    case Operation::kSuccess:
      return false;
    case Operation::kFailure:
      return failure;
    case Operation::kNot: {
      const std::optional<bool> inner = side(0);
      return inner ? std::optional(!*inner) : std::nullopt;
    }
    case Operation::kAnd:
    case Operation::kOr: {
      const bool decisive = expression.operation == Operation::kOr;
      const std::optional<bool> left = side(0);
      const std::optional<bool> right = side(1);
      if (left == decisive || right == decisive) return decisive;
      return left && right ? std::optional(!decisive) : std::nullopt;
    }
    default:
      return std::nullopt;
  }
}

// `condition` must call a status function.
bool MayHoldOnceCancelled(const Value& condition) {
  // A failure counts only in a condition that speaks of cancelled runs, since `success() ||
  // failure()` is a common way to say "unless cancelled".
  std::optional<bool> failure = false;
  if (Calls(condition, Operation::kAlways) || Calls(condition, Operation::kCancelled)) {
    failure.reset();
  }
  return TruthOnceCancelled(condition.unevaluated().pieces[0].expression, failure).value_or(true);
}

}  // namespace

bool Calls(const Value& condition, Operation function) {
  bool calls = false;
  ForEachExpression(condition, [&](const Expression& part, const Location& /*at*/) {
    calls |= part.operation == function;
  });
  return calls;
}

bool OutlivesCancel(const Instance& cell) {
  if (!cell.checks_status || cell.job->Has("publish") || cell.job->Has("mirror")) return false;
  for (const Instance* level = &cell; level != nullptr; level = level->call->caller) {
    const Value& condition = level->job->condition;
    if (ChecksStatus(condition) && !MayHoldOnceCancelled(condition)) return false;
  }
  return true;
}

std::vector<int> OptionalCellsOf(const Call& call) {
  const auto checks_status = [](const JobDefinition& job) { return ChecksStatus(job.condition); };
  // One job at least stays required, or a call that is skipped as a whole would pass for done.
  if (std::ranges::all_of(call.file->jobs, checks_status)) return {};
  std::vector<int> cells;
  for (const std::vector<const Instance*>& instances : call.jobs) {
    for (const Instance* instance : instances) {
      if (!checks_status(*instance->job)) {
        cells.insert(cells.end(), instance->optional_cells.begin(), instance->optional_cells.end());
        continue;
      }
      for (int cell = instance->first_cell; cell < instance->end_cell; ++cell) {
        cells.push_back(cell);
      }
    }
  }
  std::ranges::sort(cells);
  return cells;
}

bool IsOptional(const Need& need, const Instance& upstream, int cell) {
  return need.optional || std::ranges::binary_search(upstream.optional_cells, cell);
}

}  // namespace buildml::pipeline
