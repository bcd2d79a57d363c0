#include "client/report/comparison.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/report/phrases.h"
#include "client/report/runs.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

// "a -> b", or "a" if they are the same.
std::string FromTo(const std::string& before, const std::string& after) {
  return before == after ? before : absl::StrCat(before, " -> ", after);
}

std::string SizeChange(int64_t before, int64_t after) {
  if (before == after) return FormatBytes(Bytes(after));
  const int64_t change = after - before;
  const std::string share = before == 0
                                ? ""
                                : absl::StrFormat(", %+.1f%%", 100.0 * static_cast<double>(change) /
                                                                   static_cast<double>(before));
  return absl::StrCat(FormatBytes(Bytes(before)), " -> ", FormatBytes(Bytes(after)), " (",
                      change > 0 ? "+" : "-", FormatBytes(Bytes(std::abs(change))), share, ")");
}

std::string RunFactsText(const v1::Run& before, const v1::Run& after, absl::Time now,
                         const Canvas& canvas) {
  Table facts;
  const auto fact = [&](const std::string& name, const auto& of) {
    facts.Add({{name, Style::kDim}, {FromTo(of(before), of(after))}});
  };
  fact("run", [](const v1::Run& run) { return absl::StrCat(run.id()); });
  fact("pipeline", [](const v1::Run& run) { return run.name() + " of " + run.repository(); });
  fact("source", SourcePhrase);
  std::set<std::string> params;
  for (const auto& [name, value] : before.params()) params.insert(name);
  for (const auto& [name, value] : after.params()) params.insert(name);
  for (const std::string& name : params) {
    fact("param " + name, [&name](const v1::Run& run) {
      return run.params().contains(name) ? Quote(run.params().at(name)) : std::string("not set");
    });
  }
  fact("state", [](const v1::Run& run) { return EnumWord(run.state()); });
  fact("time", [now](const v1::Run& run) { return TimeTaken(run, now); });
  return facts.Text(canvas);
}

std::string ComparedStateWord(const v1::ComparedJob& job) {
  if (job.state() == v1::JOB_STATE_UNSPECIFIED) return "absent";
  return job.cached() && job.state() == v1::JOB_STATE_SUCCEEDED ? "cached" : EnumWord(job.state());
}

std::string RunTimeChange(const v1::ComparedJob& before, const v1::ComparedJob& after) {
  const auto word = [](const v1::ComparedJob& job) {
    return job.has_run_time() ? HumanDuration(FromProto(job.run_time())) : std::string("-");
  };
  std::string text = FromTo(word(before), word(after));
  if (before.has_run_time() && after.has_run_time() && word(before) != word(after)) {
    const absl::Duration change = FromProto(after.run_time()) - FromProto(before.run_time());
    absl::StrAppend(&text, " (", change > absl::ZeroDuration() ? "+" : "-",
                    HumanDuration(absl::AbsDuration(change)), ")");
  }
  return text;
}

// Writes the differences of one job after another.
class DifferenceWriter {
 public:
  explicit DifferenceWriter(int limit) : limit_(limit) {}

  std::string Write(const v1::JobComparison& job) {
    Inputs(job);
    for (const v1::WheelComparison& wheel : job.wheels()) Wheel(wheel);
    Files("other outputs", job.outputs(), 2);
    return std::exchange(text_, "");
  }

 private:
  void Line(const std::string& line, size_t indent) {
    absl::StrAppend(&text_, std::string(indent, ' '), Printable(line), "\n");
  }

  void List(const std::string& title, const std::vector<std::string>& lines, int omitted,
            size_t indent) {
    if (lines.empty()) return;
    Line(title + ":", indent);
    const size_t shown = limit_ == 0 ? lines.size() : std::min<size_t>(lines.size(), limit_);
    for (size_t i = 0; i < shown; ++i) Line(lines[i], indent + 2);
    const size_t more = lines.size() - shown + omitted;
    if (more > 0) Line(absl::StrCat("and ", more, " more"), indent + 2);
  }

  // The cells of a matrix mostly differ in the same way, which is written out only once.
  void Inputs(const v1::JobComparison& job) {
    const std::vector<std::string> lines(job.inputs().begin(), job.inputs().end());
    const auto [first, is_new] = first_with_inputs_.try_emplace(lines, job.name());
    if (is_new || lines.size() <= 1 || job.omitted_inputs() > 0) {
      List("inputs", lines, job.omitted_inputs(), 2);
    } else {
      Line("inputs: as for " + first->second, 2);
    }
  }

  void Files(const std::string& title, const v1::FileChanges& files, size_t indent) {
    std::vector<std::string> lines;
    lines.reserve(files.changes_size());
    for (const v1::FileChange& file : files.changes()) {
      const std::string size =
          file.kind() == v1::FILE_CHANGE_KIND_CHANGED
              ? SizeChange(file.before_size(), file.after_size())
              : FormatBytes(Bytes(std::max(file.before_size(), file.after_size())));
      lines.push_back(absl::StrFormat("%-7s  %s  %s", EnumWord(file.kind()), file.path(), size));
    }
    List(title, lines, files.omitted(), indent);
  }

  void Wheel(const v1::WheelComparison& wheel) {
    if (!wheel.has_before() || !wheel.has_after()) {
      const v1::File& only = wheel.has_after() ? wheel.after() : wheel.before();
      Line(absl::StrCat("wheel ", only.path(), wheel.has_after() ? " was added" : " was removed"),
           2);
      Line("size: " + FormatBytes(Bytes(only.size())), 4);
      const auto& code = only.wheel().gpu_code();
      if (!code.empty()) Line("GPU code: " + absl::StrJoin(code, ", "), 4);
      return;
    }
    const v1::File& before = wheel.before();
    const v1::File& after = wheel.after();
    if (before.sha256() == after.sha256() && before.path() == after.path()) return;
    Line("wheel " + FromTo(before.path(), after.path()), 2);
    Line("size: " + SizeChange(before.size(), after.size()), 4);
    if (!wheel.added_gpu_code().empty()) {
      Line("GPU code added: " + absl::StrJoin(wheel.added_gpu_code(), ", "), 4);
    }
    if (!wheel.removed_gpu_code().empty()) {
      Line("GPU code removed: " + absl::StrJoin(wheel.removed_gpu_code(), ", "), 4);
    }
    if (!wheel.problem().empty()) Line("files: not compared: " + wheel.problem(), 4);
    Files("files", wheel.files(), 4);
  }

  const int limit_;
  std::string text_;
  std::map<std::vector<std::string>, std::string> first_with_inputs_;
};

}  // namespace

std::string ComparisonText(const RunComparison& comparison, int limit, absl::Time now,
                           const Canvas& canvas) {
  Table jobs({"JOB", "STATE", "RUN TIME"});
  DifferenceWriter writer(limit);
  std::string details;
  for (const v1::JobComparison& job : comparison.jobs) {
    jobs.Add({{job.name()},
              {FromTo(ComparedStateWord(job.before()), ComparedStateWord(job.after()))},
              {RunTimeChange(job.before(), job.after())}});
    const std::string lines = writer.Write(job);
    if (lines.empty()) continue;
    absl::StrAppend(&details, "\n", canvas.Paint(Style::kBold, Printable(job.name())), "\n", lines);
  }
  return absl::StrCat(RunFactsText(comparison.before, comparison.after, now, canvas), "\n",
                      jobs.Text(canvas),
                      details.empty() ? "\nNo job's inputs or outputs differ.\n" : details);
}

}  // namespace buildml::client
