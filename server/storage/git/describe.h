// `git describe` for a checkout.

#ifndef SERVER_STORAGE_GIT_DESCRIBE_H_
#define SERVER_STORAGE_GIT_DESCRIBE_H_

#include <string>

#include "absl/status/statusor.h"
#include "buildml/v1/work.pb.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// The checkout's commit as `git describe --tags` names it, with "-dirty" if it has a snapshot. Only
// the checkout's own tags count, and of those only the ones with a digit, as for setuptools-scm.
// Empty if there is no such tag.
absl::StatusOr<std::string> DescribeCheckout(const Mirrors& mirrors, const v1::Checkout& checkout);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_DESCRIBE_H_
