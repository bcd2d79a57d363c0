// What every unit test includes: Catch2, in version 2 or 3, and checks on statuses.

#ifndef TESTS_SUPPORT_TESTING_H_
#define TESTS_SUPPORT_TESTING_H_

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>  // IWYU pragma: export
#else
#include <catch2/catch.hpp>  // IWYU pragma: export
#endif

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::testing {

// Matches text that holds `part`: CHECK_THAT(text, Has("part")).
#if __has_include(<catch2/catch_all.hpp>)
inline auto Has(const std::string& part) { return Catch::Matchers::ContainsSubstring(part); }
#else
inline auto Has(const std::string& part) { return Catch::Matchers::Contains(part); }
#endif

// Ends the test unless the call succeeded.
void Ok(const absl::Status& status);

template <typename T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

// The message of a call that must have failed.
std::string ErrorOf(const absl::Status& status);

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return ErrorOf(result.status());
}

// Writes a file and the folders above it.
void PutFile(const Path& path, const std::string& content, mode_t mode = 0644);

}  // namespace buildml::testing

#endif  // TESTS_SUPPORT_TESTING_H_
