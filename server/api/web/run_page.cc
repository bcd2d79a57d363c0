#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "server/api/web/pages.h"

namespace buildml::server::web {
namespace {

// The most rows in a list on the page. A run may have 10,000 jobs, and only the grids show all.
constexpr size_t kMostListed = 200;
// A matrix with more columns is drawn as lines that wrap, and not as a table.
constexpr size_t kMostColumns = 10;
// The least width of a bar, in percent of the timeline.
constexpr double kThinnestBar = 0.4;

class RunDrawing {
 public:
  RunDrawing(const View& view, const v1::Run& run, const Jobs& jobs)
      : view_(view),
        run_(run),
        jobs_(jobs),
        start_(FromProto(run.create_time())),
        end_(run.has_end_time() ? FromProto(run.end_time()) : view.now) {}

  Html Summary() const {
    Html params;
    for (const auto& [name, value] : std::map(run_.params().begin(), run_.params().end())) {
      params += Tag("code", name + "=" + value) + " ";
    }
    const std::string repository = view_.RunsAddress(run_.repository());
    std::string cause = run_.event().empty() ? "manual" : run_.event();
    if (!run_.actor().empty()) absl::StrAppend(&cause, ", by ", run_.actor());
    if (run_.attempt() > 1) absl::StrAppend(&cause, ", attempt ", run_.attempt());
    return Tag(
        "dl",
        Fact("Repository", Link(repository, run_.repository())) + Fact("Source", SourceOf(run_)) +
            Fact("Commit",
                 Tag("code", run_.commit()) + (run_.dirty() ? " with uncommitted changes" : "")) +
            Fact("Built as the merge", run_.merge_commit()) +
            Fact("Pipeline", Html(absl::StrCat(run_.pipeline(), ", run ", run_.id()))) +
            Fact("Parameters", params) +
            Fact("Started", Age(run_.create_time(), view_.now) + (" (" + cause + ")")) +
            Fact("Time", TimeTaken(run_, view_.now)) + Fact("Reason", run_.reason()));
  }

  Html Grids() const {
    Html all;
    Html loose;
    for (const Grid& grid : GridsOf(jobs_)) {
      if (grid.columns.size() == 1 && grid.columns[0].empty()) {
        loose += Cell(grid.cells.begin()->second, grid.name);
        continue;
      }
      if (!loose.empty()) all += Tag("div", "cells", std::exchange(loose, {}));
      const bool is_flat =
          grid.columns.size() > kMostColumns || grid.rows == std::vector{std::string()};
      all += Tag("div", "matrix", Tag("h3", grid.name) + (is_flat ? Wrapped(grid) : Tabled(grid)));
    }
    return Tag("div", "grids", loose.empty() ? all : all + Tag("div", "cells", loose));
  }

  Html Reasons() const {
    std::vector<int> failed_first;
    for (const records::JobRecord& record : jobs_) {
      if (record.job().replaced()) continue;
      if (!record.job().reason().empty()) failed_first.push_back(record.job().index());
    }
    std::stable_partition(failed_first.begin(), failed_first.end(), [this](int index) {
      return JobAt(index).state() == v1::JOB_STATE_FAILED;
    });
    Html rows;
    for (size_t i = 0; i < std::min(failed_first.size(), kMostListed); ++i) {
      const v1::Job& job = JobAt(failed_first[i]);
      rows += TableRow({JobLink(job), Badge(StateWord(job)), Tag("div", "reason", job.reason())});
    }
    return Table({"Job", "State", "Reason"}, rows) + LeftOut(failed_first.size(), "job");
  }

  Html Timeline() const {
    const std::vector<int> path = CriticalPath(jobs_);
    const std::set<int> critical(path.begin(), path.end());
    std::set<int> shown = critical;
    size_t timed = path.size();
    for (const records::JobRecord& record : jobs_) {
      const v1::Job& job = record.job();
      if (job.replaced()) continue;
      if (critical.contains(job.index()) || !(job.has_queue_time() || job.has_start_time()))
        continue;
      if (++timed <= kMostListed) shown.insert(job.index());
    }
    if (shown.empty()) return {};
    Html rows;
    for (const int index : shown) {
      const v1::Job& job = JobAt(index);
      const std::string taken = job.cached() ? "cached" : TimeTaken(job, view_.now);
      rows += Tag("tr", critical.contains(index) ? "critical" : "",
                  Tag("td", JobLink(job)) + Tag("td", "bars", Bars(job)) + Tag("td", taken));
    }
    const Html scale =
        Tag("div", "scale", Tag("span", "0") + Tag("span", TimeTaken(run_, view_.now)));
    return Tag("table", "timeline", rows + TableRow({{}, scale, {}})) + LeftOut(timed, "job") +
           Tag("p", "dim",
               "A thin line is the wait for a host. The critical path, which decides how long the "
               "run takes, is in bold.");
  }

  Html Downloads() const {
    Html rows;
    size_t count = 0;
    for (const records::JobRecord& record : jobs_) {
      for (const v1::File& file : record.job().outputs()) {
        if (++count > kMostListed) continue;
        rows += TableRow({FileLink(view_, run_.id(), record.job(), file),
                          FormatBytes(Bytes(file.size())), JobLink(record.job())});
      }
    }
    return Table({"File", "Size", "Job"}, rows) + LeftOut(count, "file");
  }

 private:
  const v1::Job& JobAt(int index) const { return jobs_[index].job(); }

  Html JobLink(const v1::Job& job) const {
    return Link(view_.JobAddress(run_.id(), job.index()), job.name());
  }

  static Html LeftOut(size_t count, absl::string_view noun) {
    if (count <= kMostListed) return {};
    return Tag(
        "p", "dim",
        absl::StrCat("Not shown here: ", Count(static_cast<int64_t>(count - kMostListed), noun),
                     ". Each job's page has all of its own."));
  }

  Html Cell(int index, const std::string& label) const {
    const v1::Job& job = JobAt(index);
    const std::string state = StateWord(job);
    const bool is_excused = job.state() == v1::JOB_STATE_FAILED && job.allow_failure();
    return Html::Element("a",
                         {{"class", "cell " + state},
                          {"href", view_.JobAddress(run_.id(), index)},
                          {"title", job.name()}},
                         (label.empty() ? Html() : Tag("strong", label) + " ") + state +
                             (is_excused ? " (allowed) " : " ") +
                             Tag("small", TimeTaken(job, view_.now)));
  }

  Html Wrapped(const Grid& grid) const {
    Html cells;
    for (const auto& [at, index] : grid.cells) {
      const std::string& row = grid.rows[at.first];
      cells += Cell(index, absl::StrCat(row, row.empty() ? "" : ",", grid.columns[at.second]));
    }
    return Tag("div", "cells", cells);
  }

  Html Tabled(const Grid& grid) const {
    Html heads = Tag("td", {});
    for (const std::string& column : grid.columns) heads += Tag("th", column);
    Html rows = Tag("tr", heads);
    for (size_t row = 0; row < grid.rows.size(); ++row) {
      Html cells = Tag("th", grid.rows[row]);
      for (size_t column = 0; column < grid.columns.size(); ++column) {
        const auto found = grid.cells.find({row, column});
        cells += Tag("td", found == grid.cells.end() ? Html() : Cell(found->second, ""));
      }
      rows += Tag("tr", cells);
    }
    return Tag("div", "scrolls", Tag("table", "grid", rows));
  }

  // Where `time` falls on the timeline. It is clamped, since a shared build may have begun before
  // the run.
  double Percent(absl::Time time) const {
    const absl::Duration whole = std::max(end_ - start_, absl::Milliseconds(1));
    return std::clamp(100 * absl::FDivDuration(time - start_, whole), 0.0, 100 - kThinnestBar);
  }

  // Positions are SVG attributes, since the pages allow no inline style.
  Html Bar(const std::string& classes, absl::Time from, absl::Time to) const {
    const double width = std::max(Percent(to) - Percent(from), kThinnestBar);
    return Html::Element("rect",
                         {{"class", classes},
                          {"x", absl::StrFormat("%.2f%%", Percent(from))},
                          {"width", absl::StrFormat("%.2f%%", width)},
                          {"y", classes == "wait" ? "6" : "0"},
                          {"height", classes == "wait" ? "2" : "14"}},
                         {});
  }

  Html Bars(const v1::Job& job) const {
    const absl::Time end = job.has_end_time() ? FromProto(job.end_time()) : end_;
    const bool has_run = job.has_start_time() && !job.cached();
    const absl::Time start = has_run ? FromProto(job.start_time()) : end;
    Html bars;
    const absl::Time queued = job.has_queue_time() ? FromProto(job.queue_time()) : start;
    if (Percent(start) - Percent(queued) > kThinnestBar) bars += Bar("wait", queued, start);
    bars += Bar(StateWord(job), start, end);
    return Html::Element("svg", {{"width", "100%"}, {"height", "14"}}, bars);
  }

  const View& view_;
  const v1::Run& run_;
  const Jobs& jobs_;
  const absl::Time start_;
  const absl::Time end_;
};

}  // namespace

Page RunPage(const View& view, const v1::Run& run, const Jobs& jobs) {
  const RunDrawing drawing(view, run, jobs);
  const std::string title = absl::StrCat(run.name(), " #", run.number());
  return {.title = title,
          .content =
              Tag("h1", Html(title + " ") + Badge(EnumWord(run.state()))) + drawing.Summary() +
              Section("Jobs", drawing.Grids()) + Section("Reasons", drawing.Reasons()) +
              Section("Timeline", drawing.Timeline()) + Section("Downloads", drawing.Downloads()),
          .live = !HasEnded(run.state())};
}

}  // namespace buildml::server::web
