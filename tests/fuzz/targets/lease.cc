#include "common/base/status.h"
#include "server/failover/database_follower.h"
#include "server/failover/lease_record.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzLease(absl::string_view input) {
  namespace failover = server::failover;
  const absl::StatusOr<failover::LeaseRecord> lease = failover::ParseLease(input);
  BUILDML_CHECK(!lease.ok() || failover::ParseLease(failover::FormatLease(*lease)) == lease);
  const bool is_key = failover::TermOfKey(input) > 0;
  return failover::LastTransactionOf(input) > 0 || is_key || lease.ok();
}

}  // namespace

Target LeaseTarget() {
  return {"lease",
          FuzzLease,
          {server::failover::FormatLease(
               {.term = 7, .duration = absl::Seconds(15), .copy = "terms/0000000006/ab"}),
           "terms/0000000006/ab/0000/0000000000000002-0000000000000002.ltx"}};
}

}  // namespace buildml::fuzz
