// From a pipeline file to a run: validate, plan and run.

#include "client/commands/submit.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/commands/follow.h"
#include "client/commands/outputs.h"
#include "client/report/json.h"
#include "client/report/runs.h"
#include "client/terminal/interrupt.h"
#include "client/terminal/progress.h"
#include "client/tree/pipeline_file.h"
#include "client/tree/snapshot.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/users.h"

namespace buildml::client {
namespace {

// The limits for the local check before an upload. They are high so that it does not refuse what
// the server's settings would allow.
constexpr pipeline::Limits kGenerousLimits = {.file_size = MiB(16), .jobs = 200000};

absl::StatusOr<PipelineFile> Locate(const std::string& typed) {
  std::error_code error;
  const Path current = std::filesystem::current_path(error);
  if (error) return absl::NotFoundError("cannot find the current folder: " + error.message());
  return PipelineFile::Locate(typed, current);
}

std::string UserName() {
  const std::optional<SystemUser> account = FindSystemUser(getuid());
  return account ? Printable(account->name) : absl::StrCat("uid", getuid());
}

absl::Status Upload(const Server& server, const Snapshot& snapshot,
                    const v1::IdentifyTreeResponse& identity, Console& console) {
  const v1::GitHoldings& held = identity.holdings();
  const git::Inventory holdings = {{held.commits().begin(), held.commits().end()},
                                   {held.shallow().begin(), held.shallow().end()}};
  const std::set<std::string> present(held.commits().begin(), held.commits().end());
  std::vector<std::string> tips = snapshot.Tips();
  const auto& missing = identity.missing_lfs_oids();
  ASSIGN_OR_RETURN(const std::string lfs_tree,
                   snapshot.StoreLfsContent({missing.begin(), missing.end()}));
  if (!lfs_tree.empty()) {
    tips.push_back(lfs_tree);
  } else if (std::includes(present.begin(), present.end(), tips.begin(), tips.end())) {
    return absl::OkStatus();
  }
  v1::UploadTreeRequest header;
  header.set_lfs_tree(lfs_tree);
  header.set_repository(identity.repository());
  header.mutable_tips()->Add(tips.begin(), tips.end());
  ASSIGN_OR_RETURN(const std::vector<std::string> shallow, snapshot.objects.Shallow());
  header.mutable_shallow()->Add(shallow.begin(), shallow.end());

  ProgressBar bar(console, "sending the working tree", std::nullopt);
  return server.UploadTree(header, [&](const ByteSink& sink) {
    Bytes sent;
    return snapshot.objects.WritePack(tips, holdings, [&](absl::string_view bytes) {
      bar.Set(sent += Bytes(std::ssize(bytes)));
      return sink(bytes);
    });
  });
}

absl::StatusOr<v1::WorkingTree> SendTree(const Server& server, const PipelineFile& file,
                                         Console& console) {
  ASSIGN_OR_RETURN(Snapshot snapshot, Snapshot::Take(file, HomeFolder()));
  std::vector<const Snapshot*> parts = {&snapshot};
  for (const Snapshot& submodule : snapshot.submodules) parts.push_back(&submodule);
  v1::IdentifyTreeRequest question;
  question.set_directory(Printable(file.top.string()));
  question.mutable_remote_urls()->Add(snapshot.remote_urls.begin(), snapshot.remote_urls.end());
  for (const Snapshot* part : parts) {
    for (const auto& [oid, path] : part->lfs_content) question.add_lfs_oids(oid);
  }
  ASSIGN_OR_RETURN(const v1::IdentifyTreeResponse identity, server.IdentifyTree(question));
  for (const Snapshot* part : parts) RETURN_IF_ERROR(Upload(server, *part, identity, console));
  snapshot.tree.set_repository(identity.repository());
  snapshot.tree.set_user(UserName());
  return std::move(snapshot.tree);
}

// The source that `run` and `plan` work on: a registered repository, or a tree on this machine.
class Source {
 public:
  // Builds the source from the flags, and makes the checks that need no server.
  static absl::StatusOr<Source> Check(const Options& options, const SubmitFlags& flags) {
    if (flags.hold_time && flags.hold.empty() && !flags.hold_on_failure) {
      return absl::InvalidArgumentError("--hold-time goes with --hold or --hold-on-failure");
    }
    Source source;
    if (!options.repository.empty()) {
      ASSIGN_OR_RETURN(*source.request_.mutable_pipeline(), CleanRelativePath(options.file));
      source.request_.mutable_repo_ref()->set_repository(options.repository);
      source.request_.mutable_repo_ref()->set_ref(options.ref);
    } else {
      ASSIGN_OR_RETURN(source.file_, Locate(options.file));
      RETURN_IF_ERROR(source.file_->Validate(flags.params, kGenerousLimits).status());
      source.request_.set_pipeline(source.file_->path);
    }
    if (!IsUtf8(source.request_.pipeline())) {
      return absl::InvalidArgumentError("the pipeline's path is not UTF-8");
    }
    source.request_.mutable_params()->insert(flags.params.begin(), flags.params.end());
    source.request_.mutable_only()->Add(flags.only.begin(), flags.only.end());
    source.request_.set_no_cache(flags.no_cache);
    source.request_.set_publish(flags.publish);
    source.request_.set_dry_run(flags.dry_run);
    source.request_.mutable_hold()->Add(flags.hold.begin(), flags.hold.end());
    source.request_.set_hold_on_failure(flags.hold_on_failure);
    if (flags.hold_time) *source.request_.mutable_hold_time() = ToProto(*flags.hold_time);
    return source;
  }

  // Uploads what the server lacks of the working tree, if there is one, and returns the run
  // request.
  absl::StatusOr<v1::RunRequest> Send(const Server& server, Console& console) const {
    v1::RunRequest request = request_;
    if (file_) {
      ASSIGN_OR_RETURN(*request.mutable_working_tree(), SendTree(server, *file_, console));
    }
    return request;
  }

  absl::Status WithUserPaths(const absl::Status& error) const {
    return file_ ? file_->WithUserPaths(error) : error;
  }

 private:
  v1::RunRequest request_;
  std::optional<PipelineFile> file_;
};

absl::StatusOr<std::vector<std::string>> ValidateFile(const std::string& typed,
                                                      const SubmitFlags& flags) {
  ASSIGN_OR_RETURN(const PipelineFile file, Locate(typed));
  return file.Validate(flags.params, flags.limits, flags.assumed);
}

absl::StatusOr<Exit> PlanCommand(const Options& options, const SubmitFlags& flags,
                                 Console& console) {
  ASSIGN_OR_RETURN(const Source source, Source::Check(options, flags));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  v1::PlanRunRequest request;
  for (const auto& [name, value] : flags.assumed) {
    if (!IsUtf8(name) || !IsUtf8(value)) return absl::InvalidArgumentError("--assume is not UTF-8");
    (*request.mutable_assumed_values())[name] = value;
  }
  ASSIGN_OR_RETURN(*request.mutable_request(), source.Send(server, console));
  const absl::StatusOr<v1::PlanRunResponse> plan = server.PlanRun(request);
  if (!plan.ok()) return source.WithUserPaths(plan.status());
  console.Print(options.json ? Json(*plan).Document() : PlanText(*plan, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> ValidateCommand(const Options& options, const SubmitFlags& flags,
                                     Console& console) {
  Exit exit = Exit::kSuccess;
  std::vector<Json> verdicts;
  for (const std::string& file : flags.files) {
    if (Interrupted()) return InterruptedError();
    const absl::StatusOr<std::vector<std::string>> jobs = ValidateFile(file, flags);
    if (!jobs.ok()) exit = Exit::kBadInput;
    if (options.json) {
      const std::vector<std::string> errors =
          absl::StrSplit(jobs.status().message(), '\n', absl::SkipEmpty());
      verdicts.push_back(Json()
                             .With("file", Json(file))
                             .With("valid", Json(jobs.ok()))
                             .With("jobs", Json::Array(jobs.value_or(std::vector<std::string>())))
                             .With("errors", Json::Array(errors)));
    } else if (jobs.ok()) {
      console.Print(absl::StrCat(Printable(file), ": ok, ", Count(std::ssize(*jobs), "job"), "\n"));
      if (!flags.list) continue;
      for (const std::string& name : *jobs) console.Print(absl::StrCat("  ", name, "\n"));
    } else {
      console.Note(jobs.status().message());
    }
  }
  if (options.json) console.Print(Json(verdicts).Document());
  return exit;
}

}  // namespace

absl::StatusOr<Exit> RunCommand(const Options& options, const SubmitFlags& flags,
                                Console& console) {
  ASSIGN_OR_RETURN(const Source source, Source::Check(options, flags));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  v1::SubmitRunRequest request;
  ASSIGN_OR_RETURN(*request.mutable_request(), source.Send(server, console));
  request.set_idempotency_key(options.idempotency_key.empty() ? RandomHex(16)
                                                              : options.idempotency_key);
  const absl::StatusOr<v1::SubmitRunResponse> reply = server.SubmitRun(request);
  if (!reply.ok() && Interrupted()) {
    console.Note("\nThe run may have started even so; see: buildctl-ml ls");
  }
  if (!reply.ok()) return source.WithUserPaths(reply.status());
  if (reply->duplicate() && !options.idempotency_key.empty()) {
    console.Note(absl::StrCat("this idempotency key already started run ", reply->run().id()));
  }
  return FollowOrDetach(server, reply->run(), options, console);
}

void AddSubmitCommands(const Command& root, Options& options) {
  const auto flags = std::make_shared<SubmitFlags>();
  const auto add_params = [&flags](const Command& command) {
    command.Pairs("-p,--param", flags->params, "Set a parameter of the pipeline");
  };
  const Command validate = root.Add("validate", "Check pipeline files, with no server",
                                    Bind(ValidateCommand, options, flags));
  validate.Rest("FILE", flags->files, "Pipeline files").Required();
  add_params(validate);
  validate.Parsed("--max-jobs", "N", flags->limits.jobs, ParsePositive,
                  "The server's limit on a run's jobs");
  validate.Parsed("--max-file-size", "SIZE", flags->limits.file_size, ParseBytes,
                  "The server's limit on a pipeline file");
  validate.Switch("--list", flags->list, "Also print the name of each job");
  validate.Switch("--json", options.json, "Print JSON");

  const Command plan = root.AddOnline("plan", "Say which jobs would run, and which are cached",
                                      Bind(PlanCommand, options, flags));
  AddPatienceFlag(plan, options);
  const Command run =
      root.AddOnline("run", "Run a pipeline and follow it", Bind(RunCommand, options, flags));
  for (const Command& command : {plan, run}) {
    command.Text("FILE", "", options.file, "The pipeline file").Required();
    add_params(command);
    command.Repeated("--only", "JOB", flags->only, "Only this job and those it needs");
    command.Switch("--no-cache", flags->no_cache, "Build jobs even if they have a stored result");
    const Flag repo = command.Text("--repo", "NAME", options.repository,
                                   "A registered repository, in place of the working tree");
    command.Text("--ref", "REF", options.ref, "Its branch, tag or commit").Needs(repo);
    const Flag publish =
        command.Switch("--publish", flags->publish, "Let a working tree's publish jobs write");
    command.Switch("--dry-run", flags->dry_run, "Publish nothing, and write to no registry")
        .Excludes(publish);
    command.Repeated("--hold", "JOB", flags->hold, "Pause this job before its script, for a shell");
    command.Switch("--hold-on-failure", flags->hold_on_failure,
                   "Pause a job whose script has failed, for a shell");
    command.Parsed("--hold-time", "TIME", flags->hold_time, ParseDuration,
                   "The longest that a pause lasts; default 30m");
  }
  for (const Command& command : {validate, plan}) {
    command.Pairs("--assume", flags->assumed,
                  "Compute matrices as if a job wrote this: JOB.NAME=VALUE");
  }
  AddFollowingFlags(run, options);
  run.Text("--idempotency-key", "KEY", options.idempotency_key,
           "Start at most one run under this key");
}

}  // namespace buildml::client
