#include "server/control/releaser.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace buildml::server {
namespace {

// Enough that a few long copies do not hold up the moving of other tags.
constexpr size_t kReleaseThreads = 8;

}  // namespace

Releaser::Releaser(const PlanTools& tools, Loop& loop)
    : tools_(tools),
      loop_(loop),
      pool_(std::make_unique<boost::asio::thread_pool>(kReleaseThreads)) {}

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
  for (const ChangedJob& change : changes.jobs) {
    if (change.record.releasing()) continue;
    const auto ended = under_way_.extract({change.run, change.record.job().index()});
    if (!ended.empty()) *ended.mapped() = true;
  }
}

void Releaser::Reset() {
  for (const auto& [job, cancelled] : std::exchange(under_way_, {})) *cancelled = true;
}

}  // namespace buildml::server
