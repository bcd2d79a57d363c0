// RECORD, the list of a wheel's files with their hashes.

#ifndef COMMON_WHEEL_RECORD_H_
#define COMMON_WHEEL_RECORD_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/wheel/cursor.h"

struct evp_md_ctx_st;

namespace buildml::wheel {

struct RecordRow {
  std::string path;
  // "ALGORITHM=DIGEST", or empty.
  std::string hash;
  std::optional<uint64_t> size;
};

// Reads the CSV to its end. A malformed line is kInvalidArgument; so is an empty one, on which pip
// fails.
absl::Status ReadRecord(Cursor& cursor, const std::function<void(RecordRow)>& take);

// Hashes a file as a row of RECORD did.
class RecordHasher {
 public:
  // A hasher for the algorithm that `hash` starts with; nullopt unless that is SHA-256 or at least
  // as strong.
  static std::optional<RecordHasher> Like(absl::string_view hash);

  void Update(absl::string_view bytes);
  // The hash, written as in RecordRow. Call it once.
  std::string Finish();

 private:
  RecordHasher(absl::string_view algorithm, const char* openssl_name);

  std::string algorithm_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_RECORD_H_
