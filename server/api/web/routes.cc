#include "server/api/web/routes.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/api/reports.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/base/percent.h"
#include "server/access/auth/routes.h"
#include "server/access/auth/visibility.h"
#include "server/api/web/assets.h"
#include "server/api/web/pages.h"
#include "server/api/web/report_sections.h"
#include "server/api/web/shared_jobs.h"
#include "server/api/web/web_user.h"
#include "server/runs/commands/explain_job.h"
#include "server/storage/db/runs.h"

namespace buildml::server::web {
namespace {

constexpr int64_t kRunsPerPage = 50;
constexpr int64_t kLogPiece = KiB(256).count();
// The Content-Security-Policy of every page. Injected markup could run no script of its own and
// load nothing from another site.
constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

absl::Status NoSuchPage() { return absl::NotFoundError("there is no such page"); }

HttpReply Redirect(const std::string& address) {
  return {.status = 302, .headers = {{"Location", address}}};
}

// Answers one request.
class PageRequest {
 public:
  PageRequest(Readers& readers, Loop& loop, const PlanDeps& deps, BlobStore& blobs, LogStore& logs,
              SharedJobs& jobs, const Access& access, const HttpRequest& request)
      : readers_(readers),
        loop_(loop),
        deps_(deps),
        blobs_(blobs),
        logs_(logs),
        jobs_(jobs),
        access_(access),
        request_(request),
        user_(access, request) {
    view_ = {.root = "./", .now = absl::Now(), .user = user_.caller().name};
    for (auto depth = std::ranges::count(request.path, '/'); depth > 1; --depth)
      view_.root += "../";
  }

  absl::StatusOr<HttpReply> Home() { return Redirect("runs"); }

  // Answers 401 until the browser sends a good token, which it then sends for every path.
  absl::StatusOr<HttpReply> Login() {
    if (user_.standing().ok()) return Redirect("runs");
    return absl::UnauthenticatedError(user_.standing().message());
  }

  absl::StatusOr<HttpReply> Runs() {
    ASSIGN_OR_RETURN(const int64_t before, Number("before", std::numeric_limits<int64_t>::max()));
    const std::string repository = request_.Query("repo");
    ASSIGN_OR_RETURN(std::vector<v1::Run> runs, readers_.Get([&](Database& database) {
      return user_.FindRuns(database, repository, RunId{before}, kRunsPerPage + 1);
    }));
    const bool has_more = std::ssize(runs) > kRunsPerPage;
    if (has_more) runs.pop_back();
    return Show(RunsPage(view_, runs, repository, has_more));
  }

  absl::StatusOr<HttpReply> Agents() {
    RETURN_IF_ERROR(user_.standing());
    std::vector<v1::Agent> agents;
    RETURN_IF_ERROR(loop_.Call([&agents](LoopContext& ctx) {
      agents = ctx.scheduler.ListAgents("", -1);
      return absl::OkStatus();
    }));
    for (v1::Agent& agent : agents) HideOthersJobs(user_.caller(), agent);
    return Show(AgentsPage(view_, agents));
  }

  // Serves the paths under /runs/: ID, ID/jobs/INDEX, ID/jobs/INDEX/log and
  // ID/jobs/INDEX/files/PATH.
  absl::StatusOr<HttpReply> UnderRun() {
    const std::vector<std::string> parts = absl::StrSplit(request_.rest, absl::MaxSplits('/', 4));
    int64_t id = 0;
    if (!absl::SimpleAtoi(parts[0], &id)) return NoSuchPage();
    ASSIGN_OR_RETURN(const v1::Run run, readers_.Get([&](Database& database) {
      return user_.FindRun(database, RunId{id});
    }));
    if (parts.size() == 1) {
      ASSIGN_OR_RETURN(const std::shared_ptr<const Jobs> jobs, jobs_.Of(run));
      return Show(RunPage(view_, run, *jobs));
    }
    int index = 0;
    if (parts.size() < 3 || parts[1] != "jobs" || !absl::SimpleAtoi(parts[2], &index)) {
      return NoSuchPage();
    }
    const absl::StatusOr<records::JobRecord> found =
        readers_.Get(ReadJob, JobRef{RunId{id}, index});
    if (!found.ok()) return absl::IsNotFound(found.status()) ? NoSuchPage() : found.status();
    const records::JobRecord& record = *found;
    // A page that was open on a placeholder leads to the cells that have taken its place.
    if (record.job().replaced() && parts.size() == 3) {
      return Redirect(absl::StrCat(view_.root, "runs/", id));
    }
    if (parts.size() == 3) return Job(run, record.job());
    if (parts.size() == 4 && parts[3] == "log") return Log(run, record.job());
    if (parts.size() == 5 && parts[3] == "files") return File(record.job(), parts[4]);
    return NoSuchPage();
  }

  HttpReply Refuse(const absl::Status& error) const {
    HttpReply reply = ErrorReply(error);
    const std::string title = absl::StrCat("Error ", reply.status);
    const Html content = Tag("h1", title) + Tag("p", std::string(error.message()));
    HttpReply page = Show({.title = title, .content = content});
    page.status = reply.status;
    page.headers = std::move(reply.headers);
    return page;
  }

 private:
  HttpReply Show(const Page& page) const {
    return {.body = Document(view_, page), .content_type = "text/html; charset=utf-8"};
  }

  absl::StatusOr<int64_t> Number(const std::string& name, int64_t number) const {
    const std::string text = request_.Query(name);
    if (text.empty() || absl::SimpleAtoi(text, &number)) return number;
    return absl::InvalidArgumentError(name + " takes a number");
  }

  // The `attempt` parameter of the request, or zero if it has none.
  absl::StatusOr<int64_t> AttemptAskedFor(const v1::Job& job) const {
    ASSIGN_OR_RETURN(const int64_t number, Number("attempt", 0));
    if (number >= 0 && number <= job.attempts_size()) return number;
    return absl::NotFoundError("the job has had no such attempt");
  }

  absl::StatusOr<HttpReply> Job(const v1::Run& run, const v1::Job& job) {
    ASSIGN_OR_RETURN(const int64_t attempt, AttemptAskedFor(job));
    v1::ExplainJobResponse explained;
    *explained.mutable_job() = job;
    // Visitors to a public run get no explanation, since it describes the fleet and takes the
    // scheduler's time.
    if (user_.caller().MaySee(run.repository())) {
      v1::ExplainJobRequest question;
      question.set_run_id(run.id());
      question.set_job(job.name());
      ASSIGN_OR_RETURN(explained, ExplainJob(deps_, loop_, question));
    }
    Page page = JobPage(view_, run, explained, attempt);
    page.content += Reports(job, attempt);
    return Show(page);
  }

  // The tests and the summary of the attempt with that number or, for zero, of the job.
  Html Reports(const v1::Job& job, int64_t number) {
    const v1::Attempt* const attempt = ChosenAttempt(job, number);
    if (attempt == nullptr) return {};
    const v1::Outcome& outcome = attempt->outcome();
    Html sections;
    if (outcome.has_tests()) {
      sections += TestsSection(number == 0 && job.has_tests() ? job.tests() : outcome.tests());
    }
    if (!outcome.has_summary()) return sections;
    if (attempt->expired()) return sections + SummarySection("Retention has removed it.");
    absl::StatusOr<BlobReader> blob = blobs_.Open(outcome.summary().sha256());
    const absl::StatusOr<std::string> text =
        blob.ok() ? blob->ReadAt(0, kMaxSummary.count()) : blob.status();
    return sections + SummarySection(text.value_or("It cannot be read now."));
  }

  // The whole log or, with an offset, the piece that starts there. `job` was read before the log,
  // so if it has ended the log is complete.
  absl::StatusOr<HttpReply> Log(const v1::Run& run, const v1::Job& job) {
    ASSIGN_OR_RETURN(const int64_t asked, AttemptAskedFor(job));
    const v1::Attempt* const chosen = ChosenAttempt(job, asked);
    const v1::Attempt& attempt = chosen == nullptr ? v1::Attempt::default_instance() : *chosen;
    if (attempt.expired()) return absl::NotFoundError("retention has removed the log");
    const int number = attempt.number();
    const int64_t size = number == 0 ? 0 : logs_.Size(attempt.id());
    const BodyReader read = [&logs = logs_, id = attempt.id()](int64_t at, size_t most) {
      return logs.Read(id, at, most);
    };
    if (request_.Query("offset").empty()) {
      return Attachment(absl::StrCat("run-", run.id(), "-job-", job.index(), ".log"), size,
                        absl::StrCat(attempt.id(), "-", size), read);
    }
    ASSIGN_OR_RETURN(int64_t offset, Number("offset", 0));
    offset = std::clamp<int64_t>(offset < 0 ? size + offset : offset, 0, size);
    HttpReply reply = {.content_type = "application/octet-stream"};
    if (offset < size) {
      ASSIGN_OR_RETURN(reply.body, read(offset, std::min(size - offset, kLogPiece)));
    }
    const bool ended = HasEnded(job.state()) || (asked != 0 && attempt.has_outcome());
    reply.headers = {{"Content-Disposition", "attachment"},
                     {"Log-Attempt", std::to_string(number)},
                     {"Log-Offset", std::to_string(offset)},
                     {"Log-Size", std::to_string(size)},
                     {"Log-Ended", ended ? "true" : "false"}};
    return reply;
  }

  absl::StatusOr<HttpReply> File(const v1::Job& job, const std::string& path) {
    ASSIGN_OR_RETURN(const int64_t asked, AttemptAskedFor(job));
    const v1::Attempt* const attempt = ChosenAttempt(job, asked);
    const auto& files = attempt == nullptr ? job.outputs() : OutputsOf(job, *attempt);
    const auto file = std::ranges::find(files, path, &v1::File::path);
    if (file == files.end()) return absl::NotFoundError("the job made no such file");
    if (attempt != nullptr && attempt->expired()) {
      return absl::NotFoundError("retention has removed the file");
    }
    const std::string name = Path(path).filename();
    if (request_.method != "HEAD") {
      ASSIGN_OR_RETURN(const auto url, blobs_.DownloadUrl(file->sha256(), name));
      if (url) return Redirect(*url);
    }
    const auto reading =
        request_.Header("range").empty() ? BlobStore::Reading::kWhole : BlobStore::Reading::kParts;
    ASSIGN_OR_RETURN(BlobReader opened, blobs_.Open(file->sha256(), reading));
    return Attachment(name, file->size(), file->sha256(),
                      [blob = std::make_shared<BlobReader>(std::move(opened))](
                          int64_t at, size_t most) { return blob->ReadAt(at, most); });
  }

  // Serves bytes as a download. A job chose them, so a browser must never show them as a page of
  // this site.
  HttpReply Attachment(const std::string& name, int64_t size, const std::string& etag,
                       BodyReader read) const {
    if (user_.standing().ok()) read = WhileTokenLasts(access_, user_.caller(), std::move(read));
    HttpReply reply = FileReply(request_, size, etag, std::move(read));
    reply.headers.emplace_back("Content-Disposition",
                               "attachment; filename*=UTF-8''" + PercentEncodePath(name));
    return reply;
  }

  Readers& readers_;
  Loop& loop_;
  const PlanDeps& deps_;
  BlobStore& blobs_;
  LogStore& logs_;
  SharedJobs& jobs_;
  const Access& access_;
  const HttpRequest& request_;
  const WebUser user_;
  View view_;
};

HttpRoute AssetRoute() {
  const auto handle = [assets = Assets()](const HttpRequest& request) {
    const auto found = assets.find(request.rest);
    if (found == assets.end()) return ErrorReply(NoSuchPage());
    const std::string& text = found->second;
    HttpReply reply = FileReply(request, std::ssize(text), Sha256Hex(text),
                                [text](int64_t at, size_t most) { return text.substr(at, most); });
    const std::map<std::string, std::string> types = {
        {".css", "text/css"}, {".js", "text/javascript"}, {".svg", "image/svg+xml"}};
    reply.content_type = types.at(Path(request.rest).extension()) + "; charset=utf-8";
    reply.headers.emplace_back("Cache-Control", "no-cache");
    return reply;
  };
  return {.path = "/assets/", .is_prefix = true, .handle = handle};
}

}  // namespace

void AddRoutes(Readers& readers, Loop& loop, const PlanDeps& deps, BlobStore& blobs, LogStore& logs,
               const Access& access, HttpRoutes& routes) {
  const auto jobs = std::make_shared<SharedJobs>(readers);
  const auto handler = [&](absl::StatusOr<HttpReply> (PageRequest::*answer)()) {
    return [&, jobs, answer](const HttpRequest& request) {
      PageRequest page(readers, loop, deps, blobs, logs, *jobs, access, request);
      absl::StatusOr<HttpReply> answered = (page.*answer)();
      HttpReply reply = answered.ok() ? *std::move(answered) : page.Refuse(answered.status());
      reply.headers.insert(reply.headers.end(), {{"Content-Security-Policy", kContentPolicy},
                                                 {"Referrer-Policy", "no-referrer"},
                                                 {"Cache-Control", "no-store"}});
      return reply;
    };
  };
  routes.push_back({.path = "/", .handle = handler(&PageRequest::Home)});
  routes.push_back({.path = "/login", .handle = handler(&PageRequest::Login)});
  routes.push_back({.path = "/runs", .handle = handler(&PageRequest::Runs)});
  routes.push_back(
      {.path = "/runs/", .is_prefix = true, .handle = handler(&PageRequest::UnderRun)});
  routes.push_back({.path = "/agents", .handle = handler(&PageRequest::Agents)});
  routes.push_back(AssetRoute());
}

}  // namespace buildml::server::web
