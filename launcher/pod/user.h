// Taking on a job's `container.user`, as an engine would. A Pod's manifest can name only a number.

#ifndef LAUNCHER_POD_USER_H_
#define LAUNCHER_POD_USER_H_

#include <optional>
#include <string>

namespace buildml::pod {

// Why a job cannot start.
struct Refusal {
  // pod_link::kInvalid or pod_link::kRefused.
  const char* kind;
  std::string reason;
};

// Gives this process the ids, groups and $HOME of `wanted`, which is "USER" or "USER:GROUP" with
// names or numbers. A number that the image lacks is added to its files. A process that is not root
// must be that user already.
std::optional<Refusal> BecomeUser(const std::string& wanted);

}  // namespace buildml::pod

#endif  // LAUNCHER_POD_USER_H_
