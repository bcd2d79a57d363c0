// Carries out the scheduler's release orders, away from its thread.

#ifndef SERVER_CONTROL_RELEASER_H_
#define SERVER_CONTROL_RELEASER_H_

#include <atomic>
#include <map>
#include <memory>

#include "server/control/release.h"
#include "server/control/release_publish.h"

namespace boost::asio {
class thread_pool;
}  // namespace boost::asio

namespace buildml::server {

// For the loop's thread, or for the one that has stopped it.
class Releaser {
 public:
  Releaser(const PlanTools& tools, Loop& loop);
  ~Releaser();

  // Call it before the loop starts. What `publisher` uses must outlive this object.
  void SetPublisher(Publisher publisher) { publisher_ = std::move(publisher); }

  void OnCommitted(const Changes& changes);
  // Cancels everything under way, and drops its answers.
  void Reset();

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;

  void Publish(const std::vector<JobOrder>& orders);

  const PlanTools& tools_;
  Loop& loop_;
  KeyedLock locks_;
  // Raised to cancel.
  std::map<JobRef, Flag> under_way_;
  Publisher publisher_;
  std::unique_ptr<boost::asio::thread_pool> pool_;
  // Apart, so that slow uploads hold up no tag.
  std::unique_ptr<boost::asio::thread_pool> publishing_pool_;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RELEASER_H_
