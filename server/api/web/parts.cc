#include "server/api/web/parts.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/api/approvals.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/percent.h"
#include "common/base/units.h"

namespace buildml::server::web {
namespace {

Html Head(const View& view, const Page& page) {
  return Html::Void("meta", {{"charset", "utf-8"}}) +
         Html::Void("meta", {{"name", "viewport"}, {"content", "width=device-width"}}) +
         Tag("title", page.title + " · buildml") +
         Html::Void("link", {{"rel", "icon"}, {"href", view.root + "assets/icon.svg"}}) +
         Html::Void("link", {{"rel", "stylesheet"}, {"href", view.root + "assets/style.css"}}) +
         Html::Element("script", {{"type", "module"}, {"src", view.root + "assets/live.js"}}, {});
}

Html Navigation(const View& view) {
  return Tag("nav", Tag("strong", "buildml") + Link(view.root + "runs", "Runs") +
                        Link(view.root + "agents", "Agents") +
                        Html::Element("span", {{"id", "notice"}, {"role", "status"}}, {}) +
                        (view.user.empty() ? Link(view.root + "login", "Sign in")
                                           : Tag("span", "dim", view.user)));
}

}  // namespace

std::string View::RunsAddress(const std::string& repository) const {
  return absl::StrCat(root, "runs?repo=", PercentEncodePath(repository));
}

std::string View::RunAddress(int64_t run) const { return absl::StrCat(root, "runs/", run); }

std::string View::JobAddress(int64_t run, int job) const {
  return absl::StrCat(RunAddress(run), "/jobs/", job);
}

std::string Document(const View& view, const Page& page) {
  const Html body =
      Navigation(view) + Tag("main", page.live ? "live" : "", page.content) + page.lasting;
  const Html all = Tag("head", Head(view, page)) + Tag("body", body);
  return "<!DOCTYPE html>\n" + Html::Element("html", {{"lang", "en"}}, all).markup() + "\n";
}

std::string StateWord(const v1::Job& job) {
  if (AwaitsApproval(job)) return "needs approval";
  return job.state() == v1::JOB_STATE_SUCCEEDED && job.cached() ? "cached" : EnumWord(job.state());
}

Html Badge(const std::string& state) { return Tag("span", "badge " + state, state); }

Html Age(const google::protobuf::Timestamp& time, absl::Time now) {
  const std::string date = absl::FormatTime("%F %T UTC", FromProto(time), absl::UTCTimeZone());
  return Html::Element("span", {{"title", date}}, Ticking(now - FromProto(time)) + " ago");
}

std::string SourceOf(const v1::Run& run) {
  if (IsWorkingTree(run)) return "working tree";
  if (run.pull_request() != 0) return absl::StrCat("pull request ", run.pull_request());
  absl::string_view ref = run.ref();
  if (absl::ConsumePrefix(&ref, "refs/tags/")) return absl::StrCat("tag ", ref);
  return std::string(absl::StripPrefix(ref, "refs/heads/"));
}

const v1::Attempt* ChosenAttempt(const v1::Job& job, int64_t number) {
  return number == 0 ? MainAttempt(job) : &job.attempts(static_cast<int>(number) - 1);
}

Html FileLink(const View& view, int64_t run, const v1::Job& job, const v1::File& file,
              int64_t attempt) {
  const v1::Attempt* const maker = ChosenAttempt(job, attempt);
  if (maker != nullptr && maker->expired()) {
    return Html(file.path()) + Tag("span", "dim", " (expired)");
  }
  return Link(
      absl::StrCat(view.JobAddress(run, job.index()), "/files/", PercentEncodePath(file.path()),
                   attempt == 0 ? "" : absl::StrCat("?attempt=", attempt)),
      file.path());
}

}  // namespace buildml::server::web
