// Deliveries in the database. A delivery is one event from a forge, a poll, a schedule or a call.

#ifndef SERVER_STORAGE_DB_DELIVERIES_H_
#define SERVER_STORAGE_DB_DELIVERIES_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/triggers.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The deliveries of one lane of a repository are acted on in order, and the two lanes side by side.
// The pending deliveries of a ref are all in one lane. The numbers are stored.
enum class DeliveryLane : uint8_t { kOwn = 0, kForks = 1 };

// Makes a delivery that is yet to be stored.
v1::Delivery PendingDelivery(const std::string& repository, v1::DeliverySource source,
                             v1::Event event);

// Stores `delivery`, and gives it its id and time. `digest` is the hash of the request that brought
// it, or empty.
absl::Status AddDelivery(Database& database, const std::string& digest, absl::Time now,
                         v1::Delivery& delivery);
// Saves a stored delivery again. If it is still pending, its next try is at `due`.
absl::Status UpdateDelivery(Database& database, const v1::Delivery& delivery, absl::Time due);

struct EarlierDelivery {
  v1::Delivery delivery;
  bool same_content = false;
};
// The stored delivery that this one repeats, by the sender's id or by its content.
absl::StatusOr<std::optional<EarlierDelivery>> FindRepeated(Database& database,
                                                            const v1::Delivery& delivery,
                                                            const std::string& digest);

absl::Status NoSuchDelivery(int64_t id);
// ReadDelivery and ListDeliveries fill in `statuses`.
absl::StatusOr<v1::Delivery> ReadDelivery(Database& database, int64_t id);
// Newest first, starting below `before`.
absl::StatusOr<std::vector<v1::Delivery>> ListDeliveries(Database& database,
                                                         const std::string& repository,
                                                         int64_t before, int64_t most);
// The newest few deliveries that name the ref, newest first.
absl::StatusOr<std::vector<v1::Delivery>> DeliveriesOfRef(Database& database,
                                                          const std::string& repository,
                                                          const std::string& ref);

// When each repository's first pending delivery in `lane` is due.
absl::StatusOr<std::map<std::string, absl::Time>> DueTimes(Database& database, DeliveryLane lane);
// The oldest few deliveries that are due.
absl::StatusOr<std::vector<v1::Delivery>> DueDeliveries(Database& database,
                                                        const std::string& repository,
                                                        DeliveryLane lane, absl::Time now);
absl::StatusOr<int64_t> CountPendingDeliveries(Database& database);
// Removes some finished deliveries that came before `limit`, and says whether there may be more.
absl::StatusOr<bool> PruneDeliveries(Database& database, absl::Time limit);

// The delivery's event, which is empty if the delivery has been pruned.
absl::StatusOr<v1::Event> ReadEventOfDelivery(Database& database, int64_t id);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_DELIVERIES_H_
