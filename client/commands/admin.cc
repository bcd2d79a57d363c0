// The `admin` commands: backup, restore, check and retention.

#include "absl/strings/str_cat.h"
#include "buildml/v1/admin.grpc.pb.h"
#include "client/backup/restore.h"
#include "client/backup/writer.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/terminal/progress.h"
#include "common/api/times.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

struct AdminFlags {
  std::string backup;
  std::string data_dir;
  bool skip_bucket = false;
  std::string previous;
  bool keep_tokens = false;
  bool quick = false;
  bool drop_set_aside = false;
  std::optional<absl::Duration> history;
  std::optional<absl::Duration> audit;
};

Json SizeJson(const std::string& folder, const BackupSize& size) {
  return Json()
      .With("files", Json(size.files))
      .With("bytes", Json(size.bytes.count()))
      .With("folder", Json(folder));
}

std::string SizeText(const BackupSize& size) {
  return absl::StrCat(Count(size.files, "file"), " (", FormatBytes(size.bytes), ")");
}

absl::Status ReceiveBackup(const Server& server, const AdminFlags& flags, BackupWriter& writer,
                           Console& console) {
  v1::BackupRequest request;
  request.set_skip_bucket(flags.skip_bucket);
  v1::AdminService::Stub stub(server.connection().channel());
  const Call call(server.connection());
  ProgressBar bar(console, "backup", std::nullopt);
  RETURN_IF_ERROR(
      call.ReadAll(*stub.Backup(call.context(), request), [&](const v1::BackupResponse& message) {
        bar.Set(writer.size().bytes);
        return writer.Take(message);
      }));
  return writer.Finish();
}

absl::StatusOr<Exit> AdminBackupCommand(const Options& options, const AdminFlags& flags,
                                        Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  BackupWriter writer(flags.backup);
  RETURN_IF_ERROR(writer.Start());
  RETURN_IF_ERROR(ReceiveBackup(server, flags, writer, console));
  for (const std::string& reason : writer.left_out()) console.Note("warning: left out: " + reason);
  return Report(
      options, console,
      SizeJson(flags.backup, writer.size()).With("left_out", Json::Array(writer.left_out())),
      absl::StrCat("backed up ", SizeText(writer.size()), " to ", flags.backup,
                   "; it holds the server's keys, so keep it private"));
}

absl::StatusOr<BackupSize> RestoreWithProgress(const AdminFlags& flags, Console& console) {
  ProgressBar bar(console, "restore", std::nullopt);
  return RestoreBackup(flags.backup, flags.data_dir, {flags.previous, flags.keep_tokens},
                       [&bar](Bytes done) {
                         bar.Set(done);
                         return Interrupted() ? InterruptedError() : absl::OkStatus();
                       });
}

absl::StatusOr<Exit> AdminRestoreCommand(const Options& options, const AdminFlags& flags,
                                         Console& console) {
  ASSIGN_OR_RETURN(const BackupSize size, RestoreWithProgress(flags, console));
  if (flags.keep_tokens) {
    console.Note("warning: tokens that were revoked since the backup will work again");
  } else if (flags.previous.empty()) {
    console.Note(
        "The first start revokes every token, agents' included, since any may have been revoked "
        "after "
        "the backup, and writes a new admin.token and agent.token. If the server's last data "
        "folder "
        "can still be read, restore with --previous DIR to keep the tokens that are still good.");
  }
  return Report(options, console, SizeJson(flags.data_dir, size),
                absl::StrCat("restored ", SizeText(size), "; start buildd-ml with --data-dir ",
                             flags.data_dir));
}

absl::StatusOr<Exit> AdminCheckCommand(const Options& options, const AdminFlags& flags,
                                       Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::CheckRequest request;
  request.set_quick(flags.quick);
  request.set_drop_set_aside(flags.drop_set_aside);
  ASSIGN_OR_RETURN(const v1::CheckResponse found,
                   AskOnce(server, &v1::AdminService::Stub::Check, request));
  std::string text;
  for (const v1::Problem& problem : found.problems()) {
    absl::StrAppend(&text, problem.kind(), " ", problem.subject(), ": ", problem.message(), "\n");
  }
  if (flags.drop_set_aside) {
    absl::StrAppend(&text, "dropped what was set aside, which freed ",
                    FormatBytes(Bytes(found.freed_bytes())), "\n");
  }
  if (found.set_aside_count() > 0) {
    absl::StrAppend(&text, "set aside for a lost or later database: ",
                    Count(found.set_aside_count(), "artifact"), " (",
                    FormatBytes(Bytes(found.set_aside_bytes())),
                    "); --json lists them, and --drop-set-aside deletes them\n");
  }
  absl::StrAppend(&text, "checked the database, ", Count(found.artifacts(), "artifact"), " (",
                  FormatBytes(Bytes(found.artifact_bytes())), "), ", Count(found.logs(), "log"),
                  ", ", Count(found.mirrors(), "git mirror"), " and ",
                  Count(found.secrets(), "secret"), ": ", Count(found.problem_count(), "problem"),
                  "\n");
  console.Print(options.json ? Json(found).Document() : PrintableLines(text));
  return found.problem_count() == 0 ? Exit::kSuccess : Exit::kRunFailed;
}

std::string AgeText(absl::Duration age) {
  return age == absl::ZeroDuration() ? "with no limit" : "for " + HumanDuration(age);
}

std::string RetentionText(const v1::PreviewRetentionResponse& preview, const AdminFlags& flags) {
  const absl::Duration history = FromProto(preview.history());
  const absl::Duration audit = FromProto(preview.audit());
  std::string text = absl::StrCat("The server keeps runs ", AgeText(history),
                                  ", and the audit log ", AgeText(audit), ".\n");
  absl::StrAppend(&text, "Its database takes ", FormatBytes(Bytes(preview.database_bytes())),
                  ", of which ", FormatBytes(Bytes(preview.reusable_bytes())),
                  " is free for new rows.\n\n");
  const bool is_trial = flags.history || flags.audit;
  if (!is_trial && history == absl::ZeroDuration() && audit == absl::ZeroDuration()) {
    return text +
           "To see what a limit would delete, try --history 90d --audit 365d. To apply it, set\n"
           "retention.history and retention.audit in the server's settings, and reload it.\n";
  }
  absl::StrAppend(&text, is_trial ? "With the ages given, a pruning" : "A pruning now",
                  " would delete:\n  ", Count(preview.runs(), "run"), ", with ",
                  Count(preview.jobs(), "job"), "\n  ", Count(preview.audit_entries(), "line"),
                  " of the audit log\n  ", Count(preview.mirrors(), "git mirror"), " (",
                  FormatBytes(Bytes(preview.mirror_bytes())), ")\n", "It would keep ",
                  Count(preview.kept_runs(), "run"), ", and the provenance of every release.\n");
  if (preview.runs_with_files() > 0) {
    absl::StrAppend(&text, "  ", Count(preview.runs_with_files(), "older run"),
                    " until retention.max_age or max_size has removed the files and logs\n");
  }
  if (preview.baseline_runs() > 0) {
    absl::StrAppend(&text, "  ", Count(preview.baseline_runs(), "older run"),
                    " for wheel.max_growth to measure from\n");
  }
  if (is_trial) {
    absl::StrAppend(&text, "Nothing was changed. To apply them, set retention.history and ",
                    "retention.audit in the server's settings.\n");
  }
  return text;
}

absl::StatusOr<Exit> AdminRetentionCommand(const Options& options, const AdminFlags& flags,
                                           Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  v1::PreviewRetentionRequest request;
  if (flags.history) *request.mutable_history() = ToProto(*flags.history);
  if (flags.audit) *request.mutable_audit() = ToProto(*flags.audit);
  ASSIGN_OR_RETURN(const v1::PreviewRetentionResponse preview,
                   Ask(server, &v1::AdminService::Stub::PreviewRetention, request));
  console.Print(options.json ? Json(preview).Document() : RetentionText(preview, flags));
  return Exit::kSuccess;
}

}  // namespace

void AddAdminCommands(const Command& root, Options& options) {
  const auto flags = std::make_shared<AdminFlags>();
  const Command admin = root.AddOnline("admin", "Back up, restore and check the server's data");

  const Command backup = admin.AddOnline("backup", "Copy a running server's data to this machine",
                                         Bind(AdminBackupCommand, options, flags));
  backup.Text("DIR", "", flags->backup, "A new or empty folder").Required();
  backup.Switch("--skip-bucket", flags->skip_bucket, "Leave out the artifacts that are in S3");

  const Command restore = admin.Add("restore", "Make a data folder from a backup",
                                    Bind(AdminRestoreCommand, options, flags));
  restore.Text("DIR", "", flags->backup, "The backup").Required();
  restore.Text("--data-dir", "DIR", flags->data_dir, "A new or empty folder").Required();
  restore.Text("--previous", "DIR", flags->previous,
               "The server's last data folder, to take the latest tokens and rights from");
  restore.Switch("--keep-tokens", flags->keep_tokens,
                 "Keep the backup's tokens, even those that were revoked since");
  restore.Switch("--json", options.json, "Print JSON");

  const Command check = admin.AddOnline(
      "check", "Look for damage, and drop damaged artifacts so that they are rebuilt",
      Bind(AdminCheckCommand, options, flags));
  check.Switch("--quick", flags->quick, "Read only the artifacts that have changed");
  check.Switch("--drop-set-aside", flags->drop_set_aside,
               "Delete the artifacts that are kept for a lost or later database");

  const Command retention =
      admin.AddOnline("retention", "Show how long history is kept, and what would be deleted",
                      Bind(AdminRetentionCommand, options, flags));
  retention.Parsed("--history", "DURATION", flags->history, ParseDuration,
                   "Try this age for runs, in place of the server's");
  retention.Parsed("--audit", "DURATION", flags->audit, ParseDuration,
                   "Try this age for the audit log");
}

}  // namespace buildml::client
