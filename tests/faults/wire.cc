#include "tests/faults/wire.h"

#include <algorithm>
#include <utility>

namespace buildml::faults {

template <typename Message>
absl::Time Wire::NextArrival(End<Message>& to) {
  const absl::Duration most = world_.OneIn(20) ? absl::Seconds(8) : absl::Milliseconds(30);
  return to.busy_until = std::max(to.busy_until, world_.now() + world_.UpTo(most));
}

template <typename Message>
void Wire::Carry(End<Message>& to, Message message) {
  const auto sent = std::make_shared<const Message>(std::move(message));
  for (int copies = world_.OneIn(12) ? 2 : 1; copies > 0; --copies) {
    world_.At(NextArrival(to), [self = shared_from_this(), &to, sent] {
      if (!self->cut_ && to.open) to.receive(*sent);
    });
  }
}

template <typename Message>
void Wire::Finish(End<Message>& end, absl::Time time, bool even_if_cut) {
  world_.At(time, [self = shared_from_this(), &end, even_if_cut] {
    if ((even_if_cut || !self->cut_) && std::exchange(end.open, false)) end.ended();
  });
}

void Wire::Send(v1::AttachResponse message) {
  if (standby == nullptr) return SendNow(std::move(message));
  standby->barrier().Then([self = shared_from_this(), message = std::move(message)] {
    self->standby->OnOrders(message);
    self->SendNow(message);
  });
}

void Wire::SendNow(v1::AttachResponse message) {
  if (!closed_) Carry(at_agent, std::move(message));
}

void Wire::Close(const absl::Status& status) {
  if (std::exchange(closed_, true)) return;
  status_ = status;
  if (!status.ok()) world_.Note("the server ends a stream: ", status.message());
  Finish(at_agent, NextArrival(at_agent), false);
  Finish(at_server, world_.now(), true);
}

void Wire::SendToServer(v1::AttachRequest message) { Carry(at_server, std::move(message)); }

void Wire::HangUp() {
  at_agent.open = false;
  Finish(at_server, NextArrival(at_server), false);
}

void Wire::Clog(absl::Duration time) {
  at_agent.busy_until = std::max(at_agent.busy_until, world_.now() + time);
  at_server.busy_until = std::max(at_server.busy_until, world_.now() + time);
}

void Wire::Cut() {
  if (std::exchange(cut_, true)) return;
  const auto noticed = [this] {
    return world_.now() + world_.UpTo(world_.OneIn(2) ? absl::Milliseconds(50) : absl::Seconds(30));
  };
  Finish(at_agent, noticed(), true);
  Finish(at_server, noticed(), true);
}

}  // namespace buildml::faults
