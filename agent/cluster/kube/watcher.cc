#include "agent/cluster/kube/watcher.h"

#include <algorithm>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/logic/backoff.h"
#include "common/base/clock.h"
#include "common/base/json_members.h"
#include "common/http/posting.h"

namespace buildml::agent::kube {
namespace {

// Objects to a page. A parsed page takes about ten times its size.
constexpr int kPageSize = 200;
// The API server is asked to end a watch after one to two times this. Bookmarks are not promised,
// so only that end tells a quiet watch from a dead connection.
constexpr int kWatchSeconds = 30;
constexpr absl::Duration kWatchSlack = absl::Seconds(10);
// A watch from a version that the API server has never had, as after etcd was restored, may stay
// silent and never fail. So a list is made now and then, and soon after any failure.
constexpr absl::Duration kListInterval = absl::Minutes(30);
constexpr absl::Duration kListAfterFailure = absl::Seconds(30);
// After steps that fail, the pause is never more than this many of Backoff's.
constexpr int kMostPauseFactor = 5;

// Whether the history that a watch or a list's next page needs is not to be had.
bool IsOutOfHistory(const ApiReply& reply) {
  return reply.code == 410 || absl::StrContains(reply.message, "Too large resource version");
}

}  // namespace

void Watcher::Run(const Interrupt& stop) {
  Backoff backoff;
  int short_steps = 0;
  while (!stop.raised()) {
    const absl::Time start = SteadyNow();
    const bool is_list = version_.empty() || start >= next_list_;
    if (Step(stop) && is_list) continue;
    // Only a watch that lasted shows that all is well. One that a proxy ends at once, or a list
    // whose version is always refused, must not be repeated without a pause.
    if (!is_list && SteadyNow() - start > kWatchSlack) {
      backoff = Backoff();
      short_steps = 0;
      continue;
    }
    ++short_steps;
    stop.Sleep(backoff.Next() * std::min(1 + short_steps / 20, kMostPauseFactor));
  }
}

bool Watcher::Step(const Interrupt& stop) {
  const ApiReply reply = version_.empty() || SteadyNow() >= next_list_ ? List(stop) : Watch(stop);
  if (reply.ok()) {
    NoteReply(reply);
  } else if (IsOutOfHistory(reply)) {
    version_.clear();
  } else if (!stop.raised()) {
    next_list_ = std::min(next_list_, SteadyNow() + kListAfterFailure);
    NoteReply(reply);
  }
  return reply.ok();
}

// Names no resource version, which asks for the most recent state. Version "0" may be served from
// a cache that lacks Pods which the controller has made.
ApiReply Watcher::List(const Interrupt& stop) {
  // A watch from the old version would take objects back to before the pages that were passed on.
  version_.clear();
  std::set<std::string> names;
  http::Form query = {{"limit", absl::StrCat(kPageSize)}};
  while (true) {
    ApiReply reply = api_.Call({.path = path_ + "?" + http::EncodeForm(query)}, connections_, stop);
    if (!reply.ok()) return reply;
    const nlohmann::json page = ParseObject(std::exchange(reply.body, ""));
    const std::string version = MetadataText(page, "resourceVersion");
    if (version.empty()) return {.message = "the API server sent something that is not a list"};
    for (const nlohmann::json& object : MemberOf(page, "items")) {
      names.insert(MetadataText(object, "name"));
      handlers_.on_object(object, false);
    }
    query["continue"] = MetadataText(page, "continue");
    if (!query["continue"].empty()) continue;
    handlers_.on_listed(names);
    version_ = version;
    next_list_ = SteadyNow() + kListInterval;
    return reply;
  }
}

ApiReply Watcher::Watch(const Interrupt& stop) {
  std::random_device random;
  // After a failure the watch is short, since a quiet one shows only at its end that it worked.
  const int seconds =
      !failure_code_ ? std::uniform_int_distribution<>(kWatchSeconds, 2 * kWatchSeconds)(random)
                     : 1;
  const http::Form query = {{"watch", "true"},
                            {"resourceVersion", version_},
                            {"allowWatchBookmarks", "true"},
                            {"timeoutSeconds", absl::StrCat(seconds)}};
  WatchStream stream(version_, handlers_.on_object);
  const auto take = [&](absl::string_view piece) {
    if (!stream.Take(piece)) return absl::AbortedError("the watch failed");
    NoteReply({.code = 200});
    return absl::OkStatus();
  };
  const ApiReply reply = api_.Call({.path = path_ + "?" + http::EncodeForm(query),
                                    .sink = take,
                                    .timeout = absl::Seconds(seconds) + kWatchSlack},
                                   connections_, stop);
  version_ = stream.version();
  // An event that cannot be read would come again in every watch from this version.
  if (stream.failure() && stream.failure()->code == 0) version_.clear();
  return stream.failure().value_or(reply);
}

void Watcher::NoteReply(const ApiReply& reply) {
  const std::optional<int> code = reply.ok() ? std::nullopt : std::optional(reply.code);
  if (std::exchange(failure_code_, code) == code) return;
  handlers_.on_problem(code && reply.message.empty() ? "the watch failed" : reply.message);
}

}  // namespace buildml::agent::kube
