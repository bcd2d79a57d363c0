// Kubernetes' quantities, and sums of them.

#ifndef AGENT_CLUSTER_MANIFEST_AMOUNTS_H_
#define AGENT_CLUSTER_MANIFEST_AMOUNTS_H_

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::agent {

inline constexpr char kCpuResource[] = "cpu";
inline constexpr char kMemoryResource[] = "memory";
inline constexpr char kDiskResource[] = "ephemeral-storage";
inline constexpr char kPodsResource[] = "pods";

// No amount is larger, so sums of a few cannot overflow.
inline constexpr int64_t kLargestAmount = int64_t{1} << 60;

// Amounts by Kubernetes' name for the resource: thousandths of a CPU, bytes, or a count.
using Amounts = std::map<std::string, int64_t>;

// Parses a quantity such as "250m", "1.5Gi" or "1e3", times `scale` and rounded up. Nothing if it
// is malformed or negative. `scale` is 1,000 at most.
std::optional<int64_t> ParseQuantity(absl::string_view text, int64_t scale = 1);

// Reads a ResourceList. A quota's keys, such as "limits.cpu", work too. What is no quantity is left
// out.
Amounts ReadAmounts(const nlohmann::json& list);
nlohmann::json WriteAmounts(const Amounts& amounts);

// Zero if `amounts` lacks the resource.
int64_t AmountOf(const Amounts& amounts, const std::string& resource);
void AddAmounts(const Amounts& more, Amounts& sum);
// Each keeps the larger, or the smaller, of the two for a resource that both have, and otherwise
// the one that there is.
void RaiseAmounts(const Amounts& other, Amounts& most);
void LowerAmounts(const Amounts& other, Amounts& least);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_AMOUNTS_H_
