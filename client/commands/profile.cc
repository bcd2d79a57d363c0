// The `profile` command.

#include "client/report/profile.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "buildml/v1/compile_cache.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/phrases.h"
#include "client/report/trace.h"
#include "common/api/compile_phrases.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"

namespace buildml::client {
namespace {

constexpr int kUnitsListed = 10;

struct ProfileFlags {
  std::string trace_file;
};

absl::StatusOr<v1::Job> FindOneJob(const Server& server, const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, server.ListJobs(options.run_id, options.job));
  std::vector<std::string> names;
  names.reserve(jobs.size());
  for (const v1::Job& job : jobs) names.push_back(job.name());
  ASSIGN_OR_RETURN(const int index, pipeline::SelectJob(names, options.job));
  return jobs[index];
}

// The attempt with that number or, for zero, the main one. The error says why it has no profile.
absl::StatusOr<v1::Attempt> ProfiledAttempt(const v1::Job& job, int number) {
  const auto none = [&job](const auto&... why) {
    return absl::FailedPreconditionError(absl::StrCat(job.name(), why...));
  };
  if (IsServerJob(job)) return none(" runs on the server and compiles nothing");
  if (number > job.attempts_size()) return none(" has had ", Count(job.attempts_size(), "attempt"));
  const v1::Attempt* const attempt = number == 0 ? MainAttempt(job) : &job.attempts(number - 1);
  if (attempt == nullptr) {
    return none(HasEnded(job.state()) ? " never started" : " has not started",
                ", so it has no profile");
  }
  if (!attempt->has_outcome()) return none(" is still running; its profile comes when it ends");
  const v1::Outcome& outcome = attempt->outcome();
  if (outcome.has_compile()) return *attempt;
  if (Succeeded(outcome) || outcome.failure() == v1::FAILURE_KIND_SCRIPT) {
    return none(" ran without the compiler cache; \"compile: true\" in the job turns it on");
  }
  return none(" has no profile: attempt ", attempt->number(), " reported none when it ended (",
              Spaced(EnumWord(outcome.failure())), "), and only a job with \"compile\" does");
}

absl::StatusOr<HostProfile> FetchHostProfile(const Server& server, int64_t run_id,
                                             const v1::Job& job, const v1::Attempt& attempt) {
  HostProfile host = {.attempt = attempt};
  v1::CompileProfile& calls = host.calls.emplace();
  const v1::Outcome& outcome = attempt.outcome();
  if (outcome.has_compile() && CallCount(outcome.compile()) == 0) return host;

  v1::ReadProfileRequest request;
  request.set_run_id(run_id);
  request.set_job_index(job.index());
  request.set_attempt_id(attempt.id());
  v1::ProfileService::Stub stub(server.connection().channel());
  const Call call(server.connection());
  const absl::Status status = call.ReadAll(*stub.ReadProfile(call.context(), request),
                                           [&calls](const v1::ReadProfileResponse& piece) {
                                             calls.MergeFrom(piece.profile());
                                             return absl::OkStatus();
                                           });
  if (absl::IsNotFound(status)) {
    host.calls.reset();
  } else {
    RETURN_IF_ERROR(status);
  }
  return host;
}

// Tells the user of what the sums count and the list of calls lacks.
void NoteMissingCalls(const HostProfile& host, Console& console) {
  const int64_t made = CallCount(host.attempt.outcome().compile());
  const int64_t listed = host.calls ? host.calls->calls_size() : 0;
  if (listed >= made) return;
  console.Note(host.calls ? absl::StrCat("the profile from ", host.attempt.agent(), " has only ",
                                         listed, " of its ", made, " calls")
                          : absl::StrCat("the profile from ", host.attempt.agent(),
                                         " was evicted from the compiler cache, or never reached "
                                         "it; only its sums remain"));
}

absl::StatusOr<Exit> ProfileCommand(const Options& options, const ProfileFlags& flags,
                                    Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  JobProfile profile;
  ASSIGN_OR_RETURN(profile.job, FindOneJob(server, options));
  ASSIGN_OR_RETURN(const v1::Attempt attempt, ProfiledAttempt(profile.job, options.attempt));
  ASSIGN_OR_RETURN(profile.own, FetchHostProfile(server, options.run_id, profile.job, attempt));
  NoteMissingCalls(profile.own, console);
  for (const v1::Attempt& helper : attempt.helpers()) {
    ASSIGN_OR_RETURN(profile.helpers.emplace_back(),
                     FetchHostProfile(server, options.run_id, profile.job, helper));
    NoteMissingCalls(profile.helpers.back(), console);
  }

  if (!flags.trace_file.empty()) {
    if (!profile.own.calls) return absl::NotFoundError("--trace: there are no calls to draw");
    RETURN_IF_ERROR(WriteFile(flags.trace_file, TraceJson(profile)));
    console.Note(absl::StrCat("wrote ", flags.trace_file, "; open it in Perfetto"));
  }
  const int limit = options.limit.value_or(kUnitsListed);
  const size_t most_units = limit == 0 ? std::numeric_limits<size_t>::max() : limit;
  console.Print(options.json ? ProfileJson(profile).Document()
                             : ProfileText(profile, most_units, console.GetCanvas()));
  return Exit::kSuccess;
}

}  // namespace

void AddProfileCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<ProfileFlags>();
  const Command profile =
      AddForRun(root, "profile", "Say what a job compiled, and what the compiler cache saved",
                Bind(ProfileCommand, options, flags), options);
  AddJobArgument(profile, options).Required();
  profile.Parsed("--attempt", "N", options.attempt, ParsePositive, "An attempt before the latest");
  profile.Parsed("-n,--limit", "N", options.limit, ParseCount,
                 "At most N units in each list (default 10); 0 for all");
  profile.Text("--trace", "FILE", flags->trace_file, "Also write a trace that Perfetto opens");
}

}  // namespace buildml::client
