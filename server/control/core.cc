#include "server/control/core.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "server/control/credentials.h"
#include "server/control/repo_credentials.h"
#include "server/store/migrate.h"

namespace buildml::server {
namespace {

void Act(Core& core, Changes changes) {
  core.metrics.Count(changes);
  core.hub.Deliver(WithCredentials(std::exchange(changes.orders, {}), core.tools, core.vault));
  core.preparer.OnCommitted(changes);
  core.releaser.OnCommitted(changes);
  for (const Observer& observer : core.observers) {
    if (observer.committed) observer.committed(changes);
  }
  for (const records::RunRecord& record : changes.runs) {
    core.notifier.Notify(RunTopic(record.run().id()));
  }
  for (const ChangedExecution& change : changes.executions) {
    for (const v1::File& file : change.record.outcome().outputs()) {
      core.blobs.Unclaim(file.sha256());
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Core>> Core::Open(const Path& data_dir,
                                                 const CoreSettings& settings) {
  RETURN_IF_ERROR(MakeDirectories(data_dir, 0700));
  absl::StatusOr<Fd> lock = LockFile(data_dir / kDataLockFile);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(absl::StrCat("another server is using ", data_dir.string()));
  }
  RETURN_IF_ERROR(lock.status());
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database, OpenMigrated(data_dir));

  ASSIGN_OR_RETURN(Vault vault, Vault::Open(data_dir / "secrets.key"));
  auto core = std::make_unique<Core>(data_dir, settings, *std::move(lock), std::move(vault),
                                     std::move(database));
  RETURN_IF_ERROR(core->blobs.Init());
  RETURN_IF_ERROR(core->mirrors.Init());
  return core;
}

absl::Status Core::Start() {
  RETURN_IF_ERROR(loop.Start({
      .saved = [this](Turn& turn, const Changes& changes) -> absl::Status {
        for (const Observer& observer : observers) {
          if (observer.saved) RETURN_IF_ERROR(observer.saved(turn, changes));
        }
        return absl::OkStatus();
      },
      .committed = [this](Changes changes) { Act(*this, std::move(changes)); },
      .timed = [this](absl::Duration time) { metrics.ObserveCommit(time); },
      .reset =
          [this] {
            hub.CloseAll(absl::UnavailableError("the server cannot write to its database"));
            preparer.Reset();
            releaser.Reset();
          },
  }));
  janitor.Start();
  return absl::OkStatus();
}

Core::Core(const Path& data_dir, const CoreSettings& settings, Fd lock, Vault vault,
           std::unique_ptr<Database> database)
    : data_dir(data_dir),
      settings(settings),
      lock(std::move(lock)),
      vault(std::move(vault)),
      readers(data_dir / kDatabaseFile),
      blobs(data_dir / "blobs", settings.storage),
      logs(data_dir / "logs"),
      mirrors(data_dir / "git", settings.plan.retry,
              [this](const std::string& repository, const std::string& url) {
                return readers.Get(ReadGitLogin, this->vault, repository, url);
              }),
      loop(settings.scheduler, std::move(database)),
      hub(loop),
      tools{settings.plan, readers, mirrors,
            [this](const Need& need, const ImageReference& image, absl::Time since) {
              return hub.FindImage(need, image, since);
            }},
      preparer(tools, blobs, logs, loop),
      releaser(tools, loop),
      janitor(settings.retention, readers, blobs, logs, loop) {}

void Core::Stop() {
  loop.Stop();
  // The loop's thread is gone, so this one may stand in for it.
  hub.CloseAll(absl::UnavailableError("the server is stopping"));
  notifier.Close();
}

}  // namespace buildml::server
