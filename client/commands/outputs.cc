#include "client/commands/outputs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/report/json.h"
#include "client/terminal/interrupt.h"
#include "client/terminal/progress.h"
#include "common/api/terms.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

// The output paths that cannot share one folder: those for which jobs have different contents, and
// those that are both a file and a folder.
absl::StatusOr<std::set<std::string>> FindClashes(const std::vector<v1::Job>& jobs) {
  std::map<std::string, std::string> digests;
  std::set<std::string> clashes;
  for (const v1::Job& job : jobs) {
    for (const v1::File& file : job.outputs()) {
      if (!IsContainedPath(file.path())) {
        return absl::AbortedError(absl::StrCat("the server gave ", job.name(), " the output \"",
                                               file.path(), "\", which is outside its folder"));
      }
      if (digests.try_emplace(file.path(), file.sha256()).first->second != file.sha256()) {
        clashes.insert(file.path());
      }
    }
  }
  for (const auto& [path, digest] : digests) {
    const auto below = digests.lower_bound(path + "/");
    if (below != digests.end() && below->first.starts_with(path + "/")) clashes.insert(path);
  }
  return clashes;
}

// Turns the job's name into a folder name that is not in `taken`, and adds it there.
std::string ClaimFolder(const v1::Job& job, std::set<std::string>& taken) {
  constexpr size_t kLongest = 200;
  std::string name = Printable(job.name()).substr(0, kLongest);
  while (!IsUtf8(name)) name.pop_back();
  std::replace(name.begin(), name.end(), '/', '_');
  while (!IsContainedPath(name) || !taken.insert(name).second) {
    absl::StrAppend(&name, "-", job.index());
  }
  return name;
}

// Whether the file at `path` already has `file`'s bytes. If so, its executable bits are made to
// match too.
bool AdoptIfPresent(const Path& path, const v1::File& file) {
  const absl::StatusOr<Fd> fd = OpenFile(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat info = {};
  if (!fd.ok() || fstat(fd->get(), &info) != 0 || !S_ISREG(info.st_mode) ||
      info.st_size != file.size() || HashFile(fd->get()).value_or("") != file.sha256()) {
    return false;
  }
  if (file.executable() == ((info.st_mode & S_IXUSR) != 0)) return true;
  const mode_t plain = info.st_mode & 0666;
  return fchmod(fd->get(), file.executable() ? plain | (plain & 0444) >> 2 : plain) == 0;
}

// `find_batched` gives the file's bytes if they came in a batch.
absl::Status FetchFile(const Server& server, const v1::File& file, const Path& path,
                       absl::FunctionRef<const std::string*()> find_batched, Console& console) {
  if (Interrupted()) return InterruptedError();
  if (AdoptIfPresent(path, file)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  if (const std::string* bytes = find_batched()) return WriteBlob(file, *bytes, path);
  ProgressBar bar(console, path.filename(), Bytes(file.size()));
  return server.Download(file, path, [&bar](int64_t done) {
    bar.Set(Bytes(done));
    return !Interrupted();
  });
}

void WarnOfClashes(const std::vector<PlacedFile>& files, Console& console) {
  std::set<std::string> paths;
  for (const PlacedFile& placed : files) {
    if (placed.destination != placed.file.path()) paths.insert(placed.file.path());
  }
  if (paths.empty()) return;
  console.Note(absl::StrCat("warning: jobs made different files at ",
                            ListSome({paths.begin(), paths.end()}, 5),
                            "; each goes under a folder named for its job"));
}

// Leaves each job with the files of its attempt `number`, and drops the jobs that had none.
absl::Status KeepAttempt(int number, std::vector<v1::Job>& jobs) {
  std::erase_if(jobs, [number](const v1::Job& job) { return job.attempts_size() < number; });
  if (jobs.empty()) {
    return absl::NotFoundError(absl::StrCat("no job has had ", Count(number, "attempt")));
  }
  for (v1::Job& job : jobs) {
    const v1::Attempt& attempt = job.attempts(number - 1);
    auto files = OutputsOf(job, attempt);
    job.mutable_outputs()->Swap(&files);
    job.set_expired(attempt.expired());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<PlacedFile>> PlaceOutputs(const std::vector<v1::Job>& jobs) {
  ASSIGN_OR_RETURN(const std::set<std::string> clashes, FindClashes(jobs));
  std::set<std::string> top_names;
  for (const v1::Job& job : jobs) {
    for (const v1::File& file : job.outputs()) {
      if (clashes.contains(file.path())) continue;
      top_names.insert(file.path().substr(0, file.path().find('/')));
    }
  }
  std::vector<PlacedFile> files;
  std::set<std::string> merged;
  for (const v1::Job& job : jobs) {
    std::string folder;
    for (const v1::File& file : job.outputs()) {
      if (clashes.contains(file.path())) {
        if (folder.empty()) folder = ClaimFolder(job, top_names);
        files.push_back({file, job.name(), absl::StrCat(folder, "/", file.path())});
      } else if (merged.insert(file.path()).second) {
        files.push_back({file, job.name(), file.path()});
      }
    }
  }
  return files;
}

absl::Status PrepareOutputFolder(const Path& folder) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  if (access(folder.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot write to ", folder.string()));
}

absl::StatusOr<std::vector<PlacedFile>> FetchOutputs(const Server& server,
                                                     std::vector<v1::Job> jobs, const Path& folder,
                                                     Console& console,
                                                     std::optional<Console::Stream> stream) {
  std::vector<std::string> expired;
  for (v1::Job& job : jobs) {
    if (!job.expired() || job.outputs().empty()) continue;
    expired.push_back(job.name());
    job.clear_outputs();
  }
  ASSIGN_OR_RETURN(std::vector<PlacedFile> files, PlaceOutputs(jobs));
  WarnOfClashes(files, console);
  std::vector<const v1::File*> wanted;
  wanted.reserve(files.size());
  for (const PlacedFile& placed : files) wanted.push_back(&placed.file);
  BatchedDownloads batches(std::move(wanted), [&server](const BlobSizes& sizes) {
    return rpc::DownloadBlobs(server.connection(), sizes, [](int64_t) { return !Interrupted(); });
  });
  for (size_t index = 0; index < files.size(); ++index) {
    const Path path = folder / files[index].destination;
    const auto find_batched = [&] { return batches.Find(index); };
    RETURN_IF_ERROR(FetchFile(server, files[index].file, path, find_batched, console));
    if (stream) console.Print(Printable(path.string()) + "\n", *stream);
  }
  if (!expired.empty()) {
    return absl::NotFoundError("retention has removed the outputs of " + ListSome(expired, 5));
  }
  if (files.empty()) console.Note("there are no outputs to fetch");
  return files;
}

absl::StatusOr<Exit> GetCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, server.ListJobs(options.run_id, options.job));
  if (options.attempt != 0) RETURN_IF_ERROR(KeepAttempt(options.attempt, jobs));
  const int64_t unended = std::ranges::count_if(jobs, [&options](const v1::Job& job) {
    return options.attempt == 0 ? !HasEnded(job.state())
                                : !job.attempts(options.attempt - 1).has_outcome();
  });
  if (unended > 0) {
    console.Note(absl::StrCat("warning: still waiting for ", Count(unended, "job"),
                              ", whose outputs are left out; see `buildctl-ml wait ",
                              options.run_id, "`"));
  }
  const Path folder = options.output;
  RETURN_IF_ERROR(PrepareOutputFolder(folder));
  const auto stream = options.json ? std::nullopt : std::optional(Console::Stream::kOut);
  ASSIGN_OR_RETURN(const auto files, FetchOutputs(server, jobs, folder, console, stream));
  if (!options.json) return Exit::kSuccess;
  std::vector<Json> entries;
  entries.reserve(files.size());
  for (const PlacedFile& placed : files) {
    entries.push_back(Json(placed.file)
                          .With("job", Json(placed.job))
                          .With("destination", Json((folder / placed.destination).string())));
  }
  console.Print(Json(entries).Document());
  return Exit::kSuccess;
}

}  // namespace buildml::client
