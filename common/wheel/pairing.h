// Telling which wheel of one build stands for which wheel of another. No I/O.

#ifndef COMMON_WHEEL_PAIRING_H_
#define COMMON_WHEEL_PAIRING_H_

#include <optional>
#include <string>
#include <vector>

namespace buildml::wheel {

// For each path in `after`, the index of its counterpart in `before`, if it has one. Counterparts
// are of one project, and may have any versions. Those that agree most in folder, tags and local
// version are paired first.
std::vector<std::optional<size_t>> PairWheels(const std::vector<std::string>& before,
                                              const std::vector<std::string>& after);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_PAIRING_H_
