#include "common/pipeline/expansion.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/pipeline/approval.h"
#include "common/pipeline/binder.h"
#include "common/pipeline/computed_matrix.h"
#include "common/pipeline/field.h"
#include "common/pipeline/job_status.h"
#include "common/pipeline/matrix.h"
#include "common/pipeline/references.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostEdges = 2'000'000;
constexpr size_t kLongestGroup = 4096;
constexpr int kMostParallel = 1'000'000;
// Expansion stops after this many errors, repeats included, since more cells would only repeat
// them.
constexpr int64_t kMostErrors = 100'000;

// The settings that a cell takes from the callers around it.
struct Inherited {
  std::vector<int> needs;
  std::optional<int> fail_fast_group;
  bool allow_failure = false;
  std::vector<int> optional_needs;
  int max_parallel = 0;
};

// A job's matrix in one call.
struct ExpandedJob {
  Matrix matrix;
  std::optional<RowIndex> index;  // Made when another job first needs this one.
  // The job is one placeholder for now, and `matrix` only a sketch of its rows.
  bool placeholder = false;
  // The rows are computed during the run, by this job or the one that `from` names.
  bool computed = false;
  Origin origin = Origin::kAuthor;  // Of any value in the matrix.
};

// The name of a job's cells, without their own matrix values.
std::string NameInCall(const Call& call, const JobDefinition& job) {
  return call.caller == nullptr ? job.name : absl::StrCat(call.caller->name.text(), "/", job.name);
}

std::set<std::string> LateArguments(const Instance& caller) {
  std::set<std::string> late;
  for (const Value::Member& member : caller.job->with.members()) {
    ForEachExpression(member.value, [&](const Expression& expression, const Location& /*at*/) {
      const std::vector<std::string>& path = expression.reference.path;
      const std::set<std::string>& outer = caller.call->late;
      if (IsLate(expression) || (Reads(expression, Context::kParams) &&
                                 (path.empty() ? !outer.empty() : outer.contains(path[0])))) {
        late.insert(member.key);
      }
    });
  }
  return late;
}

std::optional<Concurrency> ReadConcurrency(const Value& written, const Scope& scope,
                                           Diagnostics& diagnostics) {
  const Field field(Evaluate(written, scope, diagnostics), "concurrency", diagnostics);
  Field group = field;
  bool cancel = false;
  if (field.value().is_map()) {
    const Record record = field.As(kConcurrencyKeys);
    // A group that is written but comes to null turns concurrency off.
    group = written.Find("group") != nullptr ? record["group"] : record.Required("group");
    cancel = record["cancel_in_progress"].Bool().value_or(false);
  }
  const std::optional<std::string> name = group.Text();
  if (!name) return std::nullopt;
  if (name->empty()) group.Fail("it is empty");
  if (name->size() > kLongestGroup) {
    group.Fail(absl::StrCat("it is longer than ", kLongestGroup, " bytes"));
    return std::nullopt;
  }
  return Concurrency{*name, cancel};
}

class Expander {
 public:
  Expander(const Submission* submission, const Limits& limits, Expansion& out,
           Diagnostics& diagnostics)
      : submission_(submission),
        limits_(limits),
        out_(out),
        diagnostics_(diagnostics),
        binder_(submission, nullptr, diagnostics) {}

  void ExpandTop(Arguments arguments) {
    const PipelineFile& file = *out_.files[0];
    Call& call = out_.calls.emplace_back(Call{.file = &file, .arguments = std::move(arguments)});
    ExpandCall(call, {});
    out_.concurrency =
        ReadConcurrency(file.concurrency, binder_.EarlyScope(call, nullptr), diagnostics_);
  }

 private:
  bool stopped() const {
    return over_limit_ || diagnostics_.exhausted() || diagnostics_.reported() > kMostErrors;
  }

  void Stop(const Location& at, const std::string& why) {
    diagnostics_.Add(at, why);
    over_limit_ = true;
  }

  void ExpandCall(Call& call, const Inherited& inherited) {
    call.jobs.resize(call.file->jobs.size());
    std::vector<ExpandedJob> expanded(call.jobs.size());
    for (const int index : call.file->order) {
      if (stopped()) return;
      ExpandJob(call, index, expanded, inherited);
    }
    binder_.CheckReturns(call);
  }

  void ExpandJob(Call& call, int index, std::vector<ExpandedJob>& expanded,
                 const Inherited& inherited) {
    const JobDefinition& job = call.file->jobs[index];
    const WorkLabel label = LabelAt(job.at, job.name);
    const int from = job.matrix_from.job;
    expanded[index] = ReadMatrix(call, job, from == Link::kBroken ? nullptr : &expanded[from]);
    const Matrix& matrix = expanded[index].matrix;
    const bool is_placeholder = expanded[index].placeholder;
    // If the job misspells a matrix name, its `matrix` values are treated as unknown. The name
    // would otherwise be null in every cell, and cause more errors.
    const int64_t errors = diagnostics_.reported();
    CheckMatrixReferences(job, matrix, expanded[index].computed, diagnostics_);
    const bool readable = matrix.known && diagnostics_.reported() == errors;

    const std::vector<Row> one_row(1);
    const std::vector<Row>& rows = is_placeholder ? one_row : matrix.rows;

    const size_t total = out_.cells.size() + rows.size();
    if (total > static_cast<size_t>(limits_.jobs)) {
      Stop(job.at, absl::StrCat(Quote(job.name), " brings the run to ", total,
                                " jobs, over the limit of ", limits_.jobs));
    }
    const int group = groups_++;
    for (const Row& row : rows) {
      if (stopped()) return;
      Instance& instance = NewInstance(call, job, row);
      if (!readable) instance.matrix = Value::Unknown();
      if (is_placeholder) {
        const Origin origin = expanded[index].origin;
        instance.placeholder = true;
        instance.name = instance.name.From(Either(instance.name.origin(), origin));
        if (diagnostics_.reported() == errors) instance.matrix = UnknownRow(matrix, origin);
        if (call.caller != nullptr && call.caller->placeholder) {
          instance.leader = call.caller;
        } else if (from != Link::kBroken && expanded[from].placeholder) {
          instance.leader = call.jobs[from].front();
        }
      }
      if (call.caller != nullptr) instance.unpaired = call.caller->unpaired;
      for (const Need& need : job.needs) {
        instance.needs.push_back(Pair(instance, row, matrix.exact, need, expanded));
        const int needed = need.link.job;
        if (instance.needs.back().empty() && needed != Link::kBroken && expanded[needed].computed) {
          instance.unpaired.push_back(NameInCall(call, call.file->jobs[needed]));
        }
      }
      Place(instance, group, inherited);
      call.jobs[index].push_back(&instance);
    }
  }

  // Expands the job's matrix, as far as it is known. `from` is the job that its `from` names.
  ExpandedJob ReadMatrix(const Call& call, const JobDefinition& job, const ExpandedJob* from) {
    const int64_t errors = diagnostics_.reported();
    const auto stored = out_.matrices.find(NameInCall(call, job));
    const std::string* json = stored == out_.matrices.end() ? nullptr : &stored->second;
    const Field field(binder_.MatrixOf(call, job, json), "matrix", diagnostics_);
    const Value& value = field.value();
    if (json != nullptr) CheckComputed(value, diagnostics_);
    if (const Value* name = value.Find("from");
        name != nullptr && !name->is_null() && job.matrix.Find("from") == nullptr) {
      field.Fail("\"from\" cannot come from an expression");
    }
    ExpandedJob out = {
        .matrix = ExpandMatrix(field, from == nullptr ? nullptr : &from->matrix,
                               job.has_matrix_file || job.matrix.has_templates(), limits_.jobs),
        .placeholder = (call.caller != nullptr && call.caller->placeholder) ||
                       (from != nullptr && from->placeholder) ||
                       (json == nullptr && IsComputed(job.matrix, call) && HoldsUnknown(value)),
        .computed = json != nullptr || (from != nullptr && from->computed),
        .origin = Either(value.origin(), from == nullptr ? Origin::kAuthor : from->origin)};
    // A run knows a placeholder's cells by the "[" after its name.
    const auto is_nameless = [](const Row& row) { return row.Suffix().empty(); };
    if (diagnostics_.reported() != errors) {
      out.origin = Origin::kAuthor;
    } else if (out.computed && !out.placeholder && out.matrix.known &&
               std::ranges::any_of(out.matrix.rows, is_nameless)) {
      field.Fail("a cell has nothing to be named by; give it a \"name\"");
    }
    return out;
  }

  Instance& NewInstance(const Call& call, const JobDefinition& job, const Row& row) {
    const Value outer = call.caller == nullptr ? Value() : call.caller->name;
    const Value name = Value::Text(NameInCall(call, job) + row.Suffix(),
                                   Either(outer.origin(), row.SuffixOrigin()));
    diagnostics_.Spend(name.size(), job.at);
    return out_.instances.emplace_back(
        Instance{.job = &job, .call = &call, .name = name, .matrix = row.ToValue()});
  }

  std::vector<const Instance*> Pair(const Instance& instance, const Row& row, bool exact,
                                    const Need& need, std::vector<ExpandedJob>& expanded) {
    const Link& link = need.link;
    if (link.job == Link::kBroken) return {};
    if (!need.pair) return instance.call->jobs[link.job];
    ExpandedJob& upstream = expanded[link.job];
    if (upstream.placeholder) return instance.call->jobs[link.job];
    if (!upstream.index) upstream.index.emplace(upstream.matrix.rows);
    const std::vector<const Instance*>& all = instance.call->jobs[link.job];
    std::vector<const Instance*> paired;
    for (const int index : upstream.index->Agreeing(row, link.at, diagnostics_)) {
      paired.push_back(all[index]);
    }
    if (!paired.empty() || diagnostics_.exhausted()) return paired;
    if (exact && upstream.matrix.exact) {
      if (need.optional) return {};
      diagnostics_.Add(
          link.at, absl::StrCat(instance.name.text(), " needs ", Quote(link.name),
                                ", but no cell of it agrees on the axes they share; write {job: ",
                                link.name, ", optional: true} if it may do without"));
    }
    return {all[0]};
  }

  // Adds the cell that `instance` is, or the cells of the file that it calls.
  void Place(Instance& instance, int group, const Inherited& outer) {
    const JobDefinition& job = *instance.job;
    const Scope scope = binder_.EarlyScope(*instance.call, &instance);
    const auto flag = [&](const Value& value, const char* name) {
      return Field(Evaluate(value, scope, diagnostics_), name, diagnostics_).Bool().value_or(false);
    };
    Inherited own = outer;
    if (flag(job.fail_fast, "fail_fast") && !own.fail_fast_group) own.fail_fast_group = group;
    if (flag(job.allow_failure, "allow_failure")) own.allow_failure = true;
    for (const std::vector<const Instance*>& upstreams : instance.needs) {
      for (const Instance* upstream : upstreams) {
        for (int cell = upstream->first_cell; cell < upstream->end_cell; ++cell) {
          own.needs.push_back(cell);
        }
      }
    }
    AddFlow(instance, scope, own);
    binder_.Check(instance);
    instance.sure_to_run = !instance.placeholder && IsSureToRun(instance);
    instance.first_cell = static_cast<int>(out_.cells.size());
    // A call's placeholder comes before those of the jobs that it calls.
    if (job.callee != nullptr && instance.placeholder) AddCell(instance, group, own);
    if (job.callee != nullptr) {
      if (!job.approval.is_null()) AddCallGate(instance, group, own);
      ExpandCall(NewCall(instance), own);
      instance.optional_cells = OptionalCellsOf(*instance.callee);
    } else {
      if (instance.sure_to_run) ClaimTags(instance);
      AddCell(instance, group, std::move(own));
    }
    instance.end_cell = static_cast<int>(out_.cells.size());
  }

  // Settles what the instance's status functions, optional needs and `max_parallel` mean for its
  // cells.
  void AddFlow(Instance& instance, const Scope& scope, Inherited& own) {
    const JobDefinition& job = *instance.job;
    const Instance* caller = instance.call->caller;
    instance.checks_status =
        ChecksStatus(job.condition) || (caller != nullptr && caller->checks_status);
    for (size_t i = 0; i < instance.needs.size(); ++i) {
      for (const Instance* upstream : instance.needs[i]) {
        for (int cell = upstream->first_cell; cell < upstream->end_cell; ++cell) {
          if (IsOptional(job.needs[i], *upstream, cell)) own.optional_needs.push_back(cell);
        }
      }
    }
    std::ranges::sort(own.optional_needs);
    const Field limit(Evaluate(job.max_parallel, scope, diagnostics_), "max_parallel",
                      diagnostics_);
    if (const std::optional<int> most = limit.Int(1, kMostParallel)) {
      own.max_parallel = own.max_parallel == 0 ? *most : std::min(own.max_parallel, *most);
    }
  }

  // Fills in the part of the newest cell that AddFlow has settled, and its `concurrency`.
  void AddFlowToCell(const Instance& instance, const Inherited& own) {
    const JobDefinition& job = *instance.job;
    Cell& cell = out_.cells.back();
    cell.optional_needs = own.optional_needs;
    cell.checks_status = instance.checks_status;
    cell.outlives_cancel = OutlivesCancel(instance);
    // The cells that publish to one place go together, whatever a caller's limit says.
    cell.max_parallel = job.Has("publish") ? 0 : own.max_parallel;
    cell.concurrency = ReadConcurrency(job.concurrency,
                                       binder_.EarlyScope(*instance.call, &instance), diagnostics_);
  }

  bool IsSureToRun(const Instance& instance) {
    const Instance* caller = instance.call->caller;
    if (caller != nullptr && !caller->sure_to_run) return false;
    for (size_t i = 0; i < instance.needs.size(); ++i) {
      for (const Instance* upstream : instance.needs[i]) {
        for (int cell = upstream->first_cell; cell < upstream->end_cell; ++cell) {
          if (IsOptional(instance.job->needs[i], *upstream, cell)) continue;
          if (!out_.cell_instances[cell]->sure_to_run) return false;
        }
      }
    }
    return binder_.IsWanted(instance);
  }

  void ClaimTags(const Instance& cell) {
    for (const auto& [tag, at] : binder_.KnownTags(cell)) {
      out_.known_tags[cell.first_cell].push_back(tag);
      const auto [writer, is_new] = tag_writers_.try_emplace(tag, &cell);
      if (is_new) continue;
      diagnostics_.Add(
          at, absl::StrCat(writer->second->name.text(), " and ", cell.name.text(),
                           " would both write the tag ", tag, "; give each a tag of its own"));
    }
  }

  // Adds the cell that asks for a call's approval, and makes the call's jobs need it.
  void AddCallGate(const Instance& caller, int group, Inherited& own) {
    AddCell(caller, group, own);
    out_.cells.back().name = CallGateName(caller.name.text());
    own.needs.push_back(static_cast<int>(out_.cells.size()) - 1);
  }

  Call& NewCall(Instance& caller) {
    Call& call = out_.calls.emplace_back(
        Call{.file = caller.job->callee, .caller = &caller, .late = LateArguments(caller)});
    for (const Value::Member& argument : caller.job->with.members()) {
      if (IsComputed(argument.value, *caller.call)) call.computed.insert(argument.key);
    }
    caller.callee = &call;
    if (binder_.IsSkipped(caller)) {
      // Errors in a skipped call's arguments are ignored: its `if` may be there just because they
      // would be wrong.
      Diagnostics ignored;
      call.arguments = Binder(submission_, nullptr, ignored).ArgumentsOf(caller);
      diagnostics_.Spend(ignored.spent(), caller.job->at);
    } else {
      call.arguments = binder_.ArgumentsOf(caller);
    }
    return call;
  }

  void AddCell(const Instance& instance, int group, Inherited own) {
    edges_ += own.needs.size();
    if (edges_ > kMostEdges) {
      Stop(instance.job->at,
           absl::StrCat(Quote(instance.job->name), " brings the run over the limit of ", kMostEdges,
                        " needs between cells; share an axis with the jobs it needs, or put one "
                        "job between them"));
    }
    std::ranges::sort(own.needs);
    out_.cells.push_back(
        {.name = instance.name.text(),
         .group = own.fail_fast_group.value_or(group),
         .needs = std::move(own.needs),
         .fail_fast = own.fail_fast_group.has_value(),
         .allow_failure = own.allow_failure,
         .has_script = !instance.job->script.is_null() || !instance.job->steps.empty(),
         .is_gate = !instance.placeholder && (instance.job->is_gate || instance.job->is_call())});
    out_.cell_instances.push_back(&instance);
    AddFlowToCell(instance, own);
    out_.cells.back().unpaired = instance.unpaired;
    if (instance.placeholder) MakePlaceholder(instance, out_.cells.back());
  }

  void MakePlaceholder(const Instance& instance, Cell& cell) const {
    const bool is_first = std::ssize(out_.cells) == instance.first_cell + 1;
    const Instance* leader = is_first ? instance.leader : &instance;
    cell.placeholder = true;
    cell.computes_matrix = leader == nullptr;
    // A matrix that cannot be computed fails the run, as one that is written wrongly would.
    cell.allow_failure = false;
    cell.max_parallel = 0;
    cell.concurrency.reset();
    const std::vector<int> all = std::move(cell.needs);
    if (leader == nullptr) {
      cell.needs = AwaitedCells(instance, all, cell.optional_needs);
    } else {
      cell.needs = {leader->first_cell};
      cell.checks_status = false;
    }
    std::ranges::set_difference(all, cell.needs, std::back_inserter(cell.later_needs));
    if (cell.needs != all || leader != nullptr) cell.optional_needs.clear();
  }

  const Submission* submission_;
  const Limits& limits_;
  Expansion& out_;
  Diagnostics& diagnostics_;
  Binder binder_;
  std::map<std::string, const Instance*> tag_writers_;
  int groups_ = 0;
  size_t edges_ = 0;
  bool over_limit_ = false;
};

}  // namespace

void Expand(const std::map<std::string, std::string>& params, const Submission* submission,
            const Limits& limits, Expansion& expansion, Diagnostics& diagnostics) {
  const PipelineFile& file = *expansion.files[0];
  if (file.jobs.empty()) return;
  Expander(submission, limits, expansion, diagnostics)
      .ExpandTop(SubmittedArguments(file.params, params, /*complete=*/submission != nullptr,
                                    file.params_at, diagnostics));
}

}  // namespace buildml::pipeline
