// buildd-ml: the server.

#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "server/http/http_server.h"
#include "server/rpc/rpc_server.h"
#include "server/settings/settings.h"

namespace buildml::server {
namespace {

constexpr int kBadUsage = 2;
constexpr std::chrono::seconds kStopGrace(5);

struct Flags {
  std::string data_dir;
  std::string listen = "127.0.0.1:7420";
  std::string http_listen = "127.0.0.1:7421";
  std::string config;
};

HttpRoutes RoutesOf(Core& core) {
  const auto health = [&core]() -> HttpReply {
    const absl::Status status = core.loop.Health();
    if (status.ok()) return {.body = "ok\n"};
    return {.status = 503, .body = absl::StrCat(status.message(), "\n")};
  };
  const auto metrics = [&core]() -> HttpReply {
    // If the loop cannot answer, the counters are still worth having.
    core.loop
        .Call([&core](Turn& turn) {
          core.metrics.Sample(turn.scheduler);
          return absl::OkStatus();
        })
        .IgnoreError();
    return {.body = core.metrics.Render(),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  };
  return {{"/healthz", health}, {"/metrics", metrics}};
}

// Each agent and each followed run holds a descriptor, and the usual soft limit is only 1024.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A call can wait minutes for a silent git remote or registry. With everything committed, the
// process may as well end under it.
void ExitAfterGrace() {
  std::thread([] {
    std::this_thread::sleep_for(kStopGrace);
    LogWarning("stopping without the calls that still wait for something remote");
    std::_Exit(0);
  }).detach();
}

absl::Status Serve(const Flags& flags) {
  ASSIGN_OR_RETURN(const ListenAddress rpc_address, ListenAddress::Parse(flags.listen));
  ASSIGN_OR_RETURN(const ListenAddress http_address, ListenAddress::Parse(flags.http_listen));
  ASSIGN_OR_RETURN(const CoreSettings settings, ReadSettings(flags.config));
  if (flags.data_dir.empty()) return absl::InvalidArgumentError("--data-dir is empty");
  const Path data_dir = std::filesystem::absolute(flags.data_dir);
  ASSIGN_OR_RETURN(const std::unique_ptr<Core> core, Core::Open(data_dir, settings));
  const Path endpoints = data_dir / "endpoints.json";
  RETURN_IF_ERROR(RemoveTree(endpoints));
  ASSIGN_OR_RETURN(Tokens tokens, Tokens::Open(data_dir));
  ASSIGN_OR_RETURN(const auto http,
                   HttpServer::Start(http_address.ip, http_address.port, RoutesOf(*core)));
  ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start(rpc_address.WithPort(rpc_address.port), *core,
                                                    std::move(tokens)));
  const std::string grpc_at = rpc_address.WithPort(rpc->port());
  const std::string http_at = http_address.WithPort(http->port());
  RETURN_IF_ERROR(WriteFileDurably(
      endpoints, absl::StrCat(R"({"grpc": ")", grpc_at, R"(", "http": ")", http_at, "\"}\n")));
  LogInfo("serving gRPC on ", grpc_at, " and HTTP on ", http_at, " from ", data_dir.string());

  WaitForStopSignal();
  LogInfo("stopping; builds on agents go on");
  core->Stop();
  RETURN_IF_ERROR(RemoveTree(endpoints));
  ExitAfterGrace();
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("The buildml server: keeps runs and results, and schedules jobs on agents.",
               "buildd-ml");
  app.set_version_flag("--version", absl::StrCat("buildd-ml ", ProgramVersion()));
  app.add_option("--data-dir", flags.data_dir, "Where the database, artifacts and tokens are kept")
      ->required()
      ->type_name("DIR");
  app.add_option("--listen", flags.listen, "The gRPC address; port 0 takes a free one")
      ->capture_default_str()
      ->type_name("ADDR");
  app.add_option("--http-listen", flags.http_listen, "The address of /metrics and /healthz")
      ->capture_default_str()
      ->type_name("ADDR");
  app.add_option("--config", flags.config, "A settings file")->type_name("FILE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  HoldStopSignals();
  RaiseDescriptorLimit();
  const absl::Status status = Serve(flags);
  if (status.ok()) return 0;
  std::cerr << "buildd-ml: " << PrintableLines(status.message()) << "\n";
  return absl::IsInvalidArgument(status) ? kBadUsage : 1;
}

}  // namespace
}  // namespace buildml::server

int main(int argc, char** argv) { return buildml::server::Main(argc, argv); }
