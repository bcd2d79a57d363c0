#include "server/control/releaser.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace buildml::server {
namespace {

// Enough that a few long copies do not hold up the moving of other tags.
constexpr size_t kReleaseThreads = 8;
// Many, because a group that waits for its turn at a destination keeps its thread.
constexpr size_t kPublishThreads = 32;

void EndPublishing(const std::vector<JobOrder>& orders, const LastStep& last_step, Turn& turn) {
  const auto is_wanted = [&turn](const JobOrder& order) { return turn.scheduler.IsWanted(order); };
  if (!std::ranges::all_of(orders, is_wanted)) return;
  Published published = last_step(turn);
  published.publications.resize(orders.size());
  for (size_t i = 0; i < orders.size(); ++i) {
    Released released = {.order = orders[i], .outcome = published.outcome};
    released.publications = std::move(published.publications[i]);
    turn.scheduler.OnReleased(released, turn.now);
  }
}

}  // namespace

Releaser::Releaser(const PlanTools& tools, Loop& loop)
    : tools_(tools),
      loop_(loop),
      pool_(std::make_unique<boost::asio::thread_pool>(kReleaseThreads)),
      publishing_pool_(std::make_unique<boost::asio::thread_pool>(kPublishThreads)) {}

Releaser::~Releaser() { Reset(); }

void Releaser::OnCommitted(const Changes& changes) {
  for (const JobOrder& order : changes.release) {
    const Flag cancelled = under_way_[order.job] = std::make_shared<std::atomic<bool>>(false);
    boost::asio::post(*pool_, [this, order, cancelled] {
      Released released = Release(tools_, loop_, locks_, order, [&] { return cancelled->load(); });
      loop_.Post([cancelled, released = std::move(released)](Turn& turn) {
        if (!*cancelled) turn.scheduler.OnReleased(released, turn.now);
        return absl::OkStatus();
      });
    });
  }
  for (const std::vector<JobOrder>& orders : changes.publish) Publish(orders);
  for (const ChangedJob& change : changes.jobs) {
    if (change.record.releasing()) continue;
    const auto ended = under_way_.extract({change.run, change.record.job().index()});
    if (!ended.empty()) *ended.mapped() = true;
  }
}

void Releaser::Publish(const std::vector<JobOrder>& orders) {
  const Flag cancelled = std::make_shared<std::atomic<bool>>(false);
  PublishGroup group = {.run = orders.front().job.run,
                        .cancelled = [cancelled] { return cancelled->load(); }};
  for (const JobOrder& order : orders) {
    under_way_[order.job] = cancelled;
    group.jobs.push_back(order.job.index);
  }
  boost::asio::post(*publishing_pool_, [this, orders, cancelled, group = std::move(group)] {
    loop_.Post([orders, cancelled, last_step = publisher_(group)](Turn& turn) {
      if (!*cancelled) EndPublishing(orders, last_step, turn);
      return absl::OkStatus();
    });
  });
}

void Releaser::Reset() {
  for (const auto& [job, cancelled] : std::exchange(under_way_, {})) *cancelled = true;
}

}  // namespace buildml::server
