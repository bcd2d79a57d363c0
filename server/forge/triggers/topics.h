// The notifier's topics for deliveries.

#ifndef SERVER_FORGE_TRIGGERS_TOPICS_H_
#define SERVER_FORGE_TRIGGERS_TOPICS_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace buildml::server {

// To be notified once a pending delivery has been committed.
inline constexpr char kPendingTopic[] = "pending deliveries";

// Notified when the delivery with this id has changed.
inline std::string DeliveryTopic(int64_t id) { return absl::StrCat("delivery ", id); }

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_TOPICS_H_
