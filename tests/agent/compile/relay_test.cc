#include "agent/compile/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "tests/agent/compile/fake_cache.h"

namespace buildml::agent {
namespace {

using testing::Ok;
using State = FakeCache::State;

const std::string kKey(64, 'a');
const std::string kUnit = "units/" + kKey;

struct Answer {
  // Zero if the connection ended first.
  int status = 0;
  int64_t length = 0;
  std::string body;
};

class Caller {
 public:
  explicit Caller(const Path& folder) : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const Fd opened = Ok(OpenFile(folder, O_PATH));
    sockaddr_un address = {.sun_family = AF_UNIX};
    absl::StrCat("/proc/self/fd/", opened.get(), "/socket").copy(address.sun_path, 100);
    REQUIRE(connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  }

  void SendRaw(const std::string& bytes) const {
    HttpPeer(socket_.get()).Send(bytes).IgnoreError();
  }
  void Send(const std::string& method, const std::string& name, const std::string& body = "") {
    SendRaw(absl::StrCat(method, " /", name, " HTTP/1.1\r\nContent-Length: ", body.size(),
                         "\r\n\r\n", body));
  }
  Answer Receive(bool has_body = true) {
    std::string head;
    while (!head.ends_with("\r\n\r\n")) {
      const std::string byte = Read(1);
      if (byte.empty()) return {};
      head += byte;
    }
    Answer answer = {std::stoi(head.substr(9)), std::stoll(head.substr(head.find("Length:") + 7))};
    if (has_body) answer.body = Read(answer.length);
    return answer;
  }
  Answer Ask(const std::string& method, const std::string& name, const std::string& body = "") {
    Send(method, name, body);
    return Receive(method != "HEAD");
  }
  // Waits, without reading, for the agent to end the connection.
  bool IsDropped() const {
    pollfd end = {socket_.get(), POLLRDHUP, 0};
    return poll(&end, 1, 30'000) > 0;
  }
  void HangUp() { socket_.Close(); }

 private:
  std::string Read(size_t size) const {
    std::string bytes(size, '\0');
    if (size == 0) return bytes;
    bytes.resize(std::max<ssize_t>(recv(socket_.get(), bytes.data(), size, MSG_WAITALL), 0));
    return bytes;
  }

  Fd socket_;
};

class Relayed {
 public:
  Relayed() {
    for (const Path& path : {folder, entries, scratch}) Ok(MakeDirectories(path));
    Start();
  }

  void Start(size_t most_clients = 100) {
    server.reset();
    relay.emplace(options, cache, store);
    server = Ok(SocketServer::Start({.path = folder / "socket",
                                     .serve = std::bind_front(&CacheRelay::Serve, &*relay),
                                     .most_clients = most_clients,
                                     .refusal = HttpPeer::Head(503, 0)}));
  }
  Answer Ask(const std::string& method, const std::string& name, const std::string& body = "") {
    return Caller(folder).Ask(method, name, body);
  }
  void Seed(const std::string& bytes) {
    cache.Change([&](State& state) { state.entries[kUnit] = bytes; });
  }

  const TempDir root = Ok(TempDir::Create());
  // Too long for a socket's address.
  const Path folder = root.path() / std::string(120, 'x');
  const Path entries = root.path() / "entries";
  const Path scratch = root.path() / "tmp";
  const std::string large = RandomHex(400'000);
  FakeCache cache;
  EntryStore store{entries, scratch, MiB(8)};
  RelayOptions options = {.attempt_id = "a", .repository = "r"};
  std::optional<CacheRelay> relay;
  std::unique_ptr<SocketServer> server;
};

TEST_CASE_METHOD(Relayed, "entries are put and got on one connection") {
  Caller caller(folder);
  for (const std::string& name : {kUnit, "bazel/ac/" + kKey, "bazel/cas/" + kKey}) {
    CHECK(caller.Ask("GET", name).status == 404);
    for (const std::string& bytes : {std::string(), std::string("small"), large}) {
      CHECK(caller.Ask("PUT", name, bytes).status == 201);
      CHECK(cache.Look().entries.at(name) == bytes);
      CHECK(caller.Ask("HEAD", name).length == std::ssize(bytes));
      CHECK(caller.Ask("GET", name).body == bytes);
    }
  }
  CHECK(cache.Look().sent_bytes == 0);
  CHECK(relay->BazelUse().bazel_hits() == 3);
  CHECK(relay->BazelUse().bazel_misses() == 1);
  CHECK_FALSE(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "a local copy is used only when the server confirms it") {
  Seed(large);
  CHECK(Ask("GET", kUnit).body == large);
  CHECK(Ask("GET", kUnit).body == large);
  CHECK(cache.Look().sent_bytes == large.size());
  SECTION("the entry was replaced") {
    Seed("newer");
    CHECK(Ask("GET", kUnit).body == "newer");
  }
  SECTION("the attempt may not read it") {
    cache.Change([](State& state) { state.entries.clear(); });
    CHECK(Ask("GET", kUnit).status == 404);
  }
  SECTION("the copy has rotted") {
    Ok(WriteFile(entries / Ok(ListFolder(entries)).at(0), std::string(large.size(), 'x')));
    CHECK(Ask("GET", kUnit).body == large);
  }
}

TEST_CASE_METHOD(Relayed, "a download with the wrong digest neither arrives whole nor is kept") {
  cache.Change([](State& state) { state.damaging = true; });
  Seed("small");
  CHECK(Ask("GET", kUnit).status == 404);
  Seed(large);
  const Answer answer = Ask("GET", kUnit);
  CHECK(std::ssize(answer.body) < answer.length);
  CHECK(Ok(ListFolder(entries)).empty());
  CHECK(Ok(ListFolder(scratch)).empty());
}

TEST_CASE_METHOD(Relayed, "a lease lasts as long as its connection") {
  const std::string lease = "leases/" + kKey;
  Caller holder(folder);
  CHECK(holder.Ask("POST", lease).status == 200);
  CHECK(holder.Ask("PUT", kUnit, "object").status == 201);
  CHECK(Ask("POST", lease).status == 409);

  Caller patient(folder);
  Caller impatient(folder);
  patient.Send("POST", lease + "?wait");
  impatient.Send("POST", lease + "?wait");
  cache.WaitUntil([](const State& state) { return state.waiting == 2; });
  impatient.HangUp();
  cache.WaitUntil([](const State& state) { return state.waiting == 1; });
  holder.HangUp();
  CHECK(patient.Receive().status == 200);

  Caller last(folder);
  last.Send("POST", lease + "?wait");
  cache.WaitUntil([](const State& state) { return state.waiting == 1; });
  server.reset();
  CHECK(cache.Look().leases.empty());
  CHECK_FALSE(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "a server that is down or silent is asked once, and then left alone") {
  const bool silent = GENERATE(false, true);
  const char* const method = GENERATE("GET", "PUT", "POST");
  options.patience = absl::Milliseconds(20);
  options.pause_after_failure = options.pause_after_silence = absl::Hours(1);
  Start();
  cache.Change([silent](State& state) { (silent ? state.silent : state.down) = true; });
  CHECK(Ask(method, std::string(method) == "POST" ? "leases/" + kKey + "?wait" : kUnit).status ==
        503);
  Caller caller(folder);
  CHECK(caller.Ask("PUT", kUnit, large).status == 503);
  CHECK(caller.Ask("GET", kUnit).status == 503);
  CHECK(cache.Look().calls == 1);
  CHECK(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "the server is tried again after the pause") {
  options.pause_after_failure = absl::ZeroDuration();
  Start();
  cache.Change([](State& state) { state.down = true; });
  CHECK(Ask("GET", kUnit).status == 503);
  cache.Change([](State& state) { state.down = false; });
  CHECK(Ask("GET", kUnit).status == 404);
  CHECK(Ask("PUT", kUnit).status == 201);
}

TEST_CASE_METHOD(Relayed, "a request that is malformed or cut short stores nothing") {
  const auto status_of = [this](const std::string& request) {
    Caller caller(folder);
    caller.SendRaw(request);
    return caller.Receive().status;
  };
  CHECK(Ask("GET", "units/../" + kKey).status == 400);
  CHECK(Ask("PUT", "profiles/" + kKey, "x").status == 400);
  CHECK(Ask("DELETE", kUnit).status == 405);
  CHECK(Ask("GET", "leases/" + kKey).status == 405);
  CHECK(status_of("nonsense\r\n\r\n") == 400);
  CHECK(status_of("GET / HTTP/1.1\r\nA: " + std::string(100'000, 'x')) == 400);
  const std::string put = "PUT /" + kUnit + " HTTP/1.1\r\n";
  CHECK(status_of(put + "Transfer-Encoding: chunked\r\n\r\n") == 411);
  CHECK(status_of(put + "Content-Length: 999999999999\r\n\r\n") == 413);
  CHECK(cache.Look().calls == 0);

  Caller(folder).SendRaw(put + "Content-Length: 10\r\n\r\nhalf");
  cache.WaitUntil([](const State& state) { return state.calls == 1; });
  server.reset();
  CHECK(cache.Look().entries.empty());
  CHECK(Ok(ListFolder(entries)).empty());
  CHECK_FALSE(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "a connection beyond the limit is refused") {
  Start(1);
  Caller first(folder);
  CHECK(first.Ask("GET", kUnit).status == 404);
  CHECK(Ask("GET", kUnit).status == 503);
  CHECK(first.Ask("GET", kUnit).status == 404);
}

TEST_CASE_METHOD(Relayed, "an attempt that may not write goes on reading") {
  Seed("object");
  cache.Change([](State& state) { state.entered = true; });
  Caller caller(folder);
  CHECK(caller.Ask("POST", "leases/" + kKey + "?wait").status == 403);
  CHECK(caller.Ask("PUT", kUnit, large).status == 403);
  CHECK(caller.Ask("GET", kUnit).body == "object");
  CHECK_FALSE(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "a job that stalls in a body loses its connection, but not an idle one") {
  options.patience_with_job = absl::Milliseconds(20);
  Start();
  Caller idle(folder);
  CHECK(idle.Ask("POST", "leases/" + kKey).status == 200);
  Caller stalled(folder);
  SECTION("sending") {
    stalled.SendRaw("PUT /" + kUnit + " HTTP/1.1\r\nContent-Length: 10\r\n\r\nhalf");
  }
  SECTION("reading") {
    Seed(std::string(MiB(16).count(), 'x'));
    stalled.Send("GET", kUnit);
  }
  CHECK(stalled.IsDropped());
  CHECK(Ok(ListFolder(scratch)).empty());
  CHECK(idle.Ask("GET", "bazel/ac/" + kKey).status == 404);
  CHECK_FALSE(relay->WasDown());
}

TEST_CASE_METHOD(Relayed, "a local copy is read only by a request that gets its turn") {
  options.pause_after_failure = absl::Hours(1);
  Start();
  CHECK(Ask("PUT", kUnit, "object").status == 201);
  cache.Change([](State& state) { state.down = true; });
  CHECK(Ask("HEAD", kUnit).status == 503);
  const Path copy = entries / Ok(ListFolder(entries)).at(0);
  last_write_time(copy, last_write_time(copy) - std::chrono::hours(1));
  const absl::Time used = LastUse(copy);
  CHECK(Ask("GET", kUnit).status == 503);
  CHECK(LastUse(copy) == used);
}

}  // namespace
}  // namespace buildml::agent
