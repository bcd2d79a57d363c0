#include "server/failover/litestream.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/periodic_task.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/authorities.h"
#include "common/http/posting.h"
#include "server/credentials/json_fields.h"

namespace buildml::server::failover {
namespace {

constexpr char kControlSocket[] = "control.sock";
constexpr char kLitestreamSettings[] = "litestream.yml";
constexpr size_t kLongestMessage = 2000;

std::string Dump(const nlohmann::json& document) {
  return document.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// JSON is YAML.
std::string SettingsFile(const s3::Settings& bucket, const Path& folder, const Path& database,
                         const std::string& copy) {
  using Json = nlohmann::json;
  const Json replica = {{"type", "s3"},
                        {"endpoint", bucket.endpoint},
                        {"region", bucket.region},
                        {"bucket", bucket.bucket},
                        {"path", bucket.prefix + copy},
                        {"force-path-style", bucket.path_style}};
  // A truncating checkpoint would wait for the server's own pin on the log, and hold the write lock
  // meanwhile. Only a negative number turns it off in every version.
  const Json one = {{"path", database.string()}, {"meta-path", (folder / "state").string()},
                    {"monitor-interval", "0s"},  {"checkpoint-interval", "0s"},
                    {"truncate-page-n", -1},     {"busy-timeout", "10s"},
                    {"replica", replica}};
  // Each barrier makes a file, so they are merged early, or a restore would read thousands.
  Json levels = Json::array();
  for (const char* interval : {"5s", "1m", "15m"}) levels.push_back({{"interval", interval}});
  // The socket's path goes through /proc, because the folder's own may be too long for one.
  return Dump(
      {{"dbs", Json::array({one})},
       {"levels", levels},
       {"snapshot", {{"interval", "6h"}, {"retention", "6h"}}},
       {"logging", {{"level", "warn"}}},
       {"socket", {{"enabled", true}, {"path", absl::StrCat("/proc/self/cwd/", kControlSocket)}}}});
}

// The program gets none of AWS's variables from the server, and asks no metadata service.
std::map<std::string, std::string> VariablesFor(const Path& aws_settings) {
  std::map<std::string, std::string> variables = {{"AWS_CONFIG_FILE", aws_settings},
                                                  {"AWS_SHARED_CREDENTIALS_FILE", "/dev/null"},
                                                  {"AWS_EC2_METADATA_DISABLED", "true"},
                                                  {"SSL_CERT_FILE", http::AuthoritiesFile()}};
  for (const char* name : {"PATH", "HTTPS_PROXY", "https_proxy", "http_proxy", "NO_PROXY",
                           "no_proxy", "GOMAXPROCS", "GOMEMLIMIT"}) {
    variables[name] = EnvironmentVariable(name);
  }
  std::erase_if(variables, [](const auto& variable) { return variable.second.empty(); });
  return variables;
}

void RelayOutput(const Fd& output) {
  std::string pending;
  std::array<char, 4096> buffer = {};
  while (true) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(output.get(), buffer.data(), buffer.size()));
    if (size <= 0) return;
    pending.append(buffer.data(), size);
    for (size_t end = 0; (end = pending.find('\n')) != std::string::npos;) {
      const absl::string_view line(pending.data(), end);
      if (!absl::StrContains(line, "level=INFO")) {
        LogWarning("litestream: ", Shorten(line, kLongestMessage));
      }
      pending.erase(0, end + 1);
    }
  }
}

}  // namespace

// The bucket's keys as AWS's `credential_process` prints them, in a file in memory. They are said
// to expire soon, so that Litestream keeps asking, and gets a renewed session or a changed key.
class Litestream::Keys {
 public:
  static absl::StatusOr<std::unique_ptr<Keys>> Open(std::shared_ptr<s3::KeySource> source) {
    auto keys = std::make_unique<Keys>();
    keys->source_ = std::move(source);
    RETURN_IF_ERROR(keys->Refresh());
    keys->task_.Start(kRefreshInterval, [self = keys.get()] {
      // The server's own calls to the bucket report such a failure.
      self->Refresh().IgnoreError();
      return kRefreshInterval;
    });
    return keys;
  }

  std::string AwsSettings() const {
    std::error_code ignored;
    const std::string pid = std::filesystem::read_symlink("/proc/self", ignored);
    return absl::StrCat("[default]\ncredential_process = cat /proc/", pid, "/fd/", file_.get(),
                        "\n");
  }

 private:
  static constexpr absl::Duration kRefreshInterval = absl::Seconds(1);
  static constexpr absl::Duration kLifetime = absl::Seconds(10);

  absl::Status Refresh() {
    ASSIGN_OR_RETURN(const s3::Keys keys, source_->Get([this] { return task_.stopping(); }));
    const absl::Time expiry = std::min(keys.expiry, absl::Now() + kLifetime);
    Fd next(memfd_create("keys", MFD_CLOEXEC));
    if (!next.valid()) return ErrnoError("cannot make a file for Litestream's keys");
    RETURN_IF_ERROR(WriteAll(
        next.get(),
        Dump({{"Version", 1},
              {"AccessKeyId", keys.id},
              {"SecretAccessKey", keys.secret},
              {"SessionToken", keys.session_token},
              {"Expiration", absl::FormatTime(absl::RFC3339_sec, expiry, absl::UTCTimeZone())}})));
    if (!file_.valid()) {
      file_ = std::move(next);
    } else if (dup3(next.get(), file_.get(), O_CLOEXEC) < 0) {
      return ErrnoError("cannot replace Litestream's keys");
    }
    return absl::OkStatus();
  }

  std::shared_ptr<s3::KeySource> source_;
  Fd file_;
  PeriodicTask task_;
};

absl::Status CheckLitestream(const std::string& program) {
  const absl::StatusOr<std::string> said =
      RunChecked({.argv = {program, "version"}}, {.timeout = absl::Minutes(1)});
  const std::string version(absl::StripAsciiWhitespace(said.value_or("")));
  const std::vector<absl::string_view> parts =
      absl::StrSplit(absl::StripPrefix(version, "v"), absl::ByAnyChar(".-+"));
  std::array<int, 3> numbers = {};
  bool is_known = parts.size() >= numbers.size();
  for (size_t index = 0; is_known && index < numbers.size(); ++index) {
    is_known = absl::SimpleAtoi(parts[index], &numbers[index]);
  }
  if (is_known && numbers >= std::array{0, 5, 10}) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "failover needs Litestream 0.5.10 or later, on PATH or named by failover.litestream: ",
      said.ok() ? absl::StrCat(program, " is ", Quote(version))
                : std::string(said.status().message())));
}

absl::StatusOr<std::unique_ptr<Litestream>> Litestream::Start(const Settings& settings,
                                                              const Path& folder,
                                                              const Path& database,
                                                              const std::string& copy,
                                                              std::vector<std::string> arguments) {
  RETURN_IF_ERROR(RemoveTree(folder));
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  ASSIGN_OR_RETURN(Fd opened, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  ASSIGN_OR_RETURN(std::unique_ptr<Keys> keys, Keys::Open(settings.bucket.keys));
  RETURN_IF_ERROR(WriteFile(folder / "aws.ini", keys->AwsSettings()));
  RETURN_IF_ERROR(WriteFile(folder / kLitestreamSettings,
                            SettingsFile(settings.bucket, folder, database, copy)));
  arguments.insert(arguments.begin() + 1, {"-no-expand-env", "-config", kLitestreamSettings});
  const bool is_path = absl::StrContains(settings.litestream, '/');
  arguments.insert(arguments.begin(), is_path
                                          ? std::filesystem::absolute(settings.litestream).string()
                                          : settings.litestream);
  ASSIGN_OR_RETURN(Pipe output, Pipe::Create());
  ASSIGN_OR_RETURN(Process process,
                   Process::Start({.argv = std::move(arguments),
                                   .env = VariablesFor(folder / "aws.ini"),
                                   .inherit_env = false,
                                   .directory = folder},
                                  {.out = output.write.get(), .err = output.write.get()}));
  ASSIGN_OR_RETURN(Tether tether, Tether::Tie(process.pid()));
  return std::unique_ptr<Litestream>(new Litestream(database, std::move(opened), std::move(keys),
                                                    std::move(process), std::move(tether),
                                                    std::move(output.read)));
}

Litestream::Litestream(Path database, Fd folder, std::unique_ptr<Keys> keys, Process process,
                       Tether tether, Fd output)
    : database_(std::move(database)),
      folder_(std::move(folder)),
      keys_(std::move(keys)),
      process_(std::move(process)),
      tether_(std::move(tether)),
      relay_([output = std::move(output)] { RelayOutput(output); }) {}

Litestream::~Litestream() {
  Kill();
  relay_.join();
}

void Litestream::Kill() {
  process_.SignalGroup(SIGKILL);
  process_.Wait();
}

absl::StatusOr<http::Reply> Litestream::PostSync(const std::string& body, absl::Duration timeout,
                                                 const std::function<bool()>& cancelled) {
  const absl::Time deadline = SteadyNow() + timeout;
  const auto check = [&]() -> absl::Status {
    if (cancelled()) return absl::CancelledError("cancelled");
    if (const std::optional<int> code = process_.Wait(absl::ZeroDuration())) {
      return absl::AbortedError(absl::StrCat("Litestream has exited with status ", *code));
    }
    if (SteadyNow() < deadline) return absl::OkStatus();
    return absl::DeadlineExceededError("Litestream has not answered in " + HumanDuration(timeout));
  };
  http::Request request = http::JsonPost("http://localhost/sync", body);
  request.unix_socket = absl::StrCat("/proc/self/fd/", folder_.get(), "/", kControlSocket);
  request.timeout = timeout;
  request.cancelled = [&check] { return !check().ok(); };
  // The socket is not there until the program has started.
  while (true) {
    absl::StatusOr<http::Reply> reply = http::Fetch(request);
    if (reply.ok()) return reply;
    process_.Wait(absl::Milliseconds(10));
    RETURN_IF_ERROR(check());
  }
}

absl::Status Litestream::Sync(bool upload, absl::Duration timeout,
                              const std::function<bool()>& cancelled) {
  // A negative timeout is none. With one, Litestream gives up its read lock on the database when
  // the call ends, and can then miss transactions.
  const std::string body = Dump({{"path", database_.string()}, {"wait", upload}, {"timeout", -1}});
  const absl::StatusOr<http::Reply> reply = PostSync(body, timeout, cancelled);
  if (!reply.ok()) {
    Kill();
    return reply.status();
  }
  if (reply->status == 200) return absl::OkStatus();
  return absl::UnavailableError(
      "Litestream: " +
      Shorten(credentials::ParseJsonFields(reply->body)["error"], kLongestMessage));
}

// Between calls, only a snapshot has the log open for reading alone.
bool Litestream::IsTakingSnapshot() const {
  const std::string log = database_.filename().string() + "-wal";
  std::error_code error;
  for (std::filesystem::directory_iterator
           entry(absl::StrCat("/proc/", process_.pid(), "/fd"), error),
       end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    struct stat link = {};
    if (std::filesystem::read_symlink(entry->path(), ignored).filename() == log &&
        lstat(entry->path().c_str(), &link) == 0 && (link.st_mode & S_IWUSR) == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace buildml::server::failover
