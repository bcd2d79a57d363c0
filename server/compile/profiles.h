// Attempts' compile profiles, which are entries of the store.

#ifndef SERVER_COMPILE_PROFILES_H_
#define SERVER_COMPILE_PROFILES_H_

#include <functional>
#include <string>

#include "buildml/v1/compile.pb.h"
#include "server/compile/store.h"

namespace buildml::server::compile {

// Stores the calls that `next` gives, until it returns false or an error.
absl::Status WriteProfile(Store& store, const View& view, const std::string& attempt_id,
                          const std::function<absl::StatusOr<bool>(v1::CompileProfile&)>& next);

// Gives `send` the calls, a bounded number at a time. kNotFound if there is no such profile.
absl::Status ReadProfile(Store& store, const View& view, const std::string& attempt_id,
                         const std::function<absl::Status(v1::CompileProfile)>& send);

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_PROFILES_H_
