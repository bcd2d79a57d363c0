// Deliveries, for people.

#ifndef CLIENT_REPORT_DELIVERIES_H_
#define CLIENT_REPORT_DELIVERIES_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/triggers.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// Printable text with a line for each delivery, and what came of it underneath.
std::string DeliveriesText(const std::vector<v1::Delivery>& deliveries, absl::Time now,
                           const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_DELIVERIES_H_
