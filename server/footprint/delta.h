// Storing bytes as their difference from other bytes, with zstd.

#ifndef SERVER_FOOTPRINT_DELTA_H_
#define SERVER_FOOTPRINT_DELTA_H_

#include <google/protobuf/message_lite.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::server {

// Bytes that the database stores once, however many rows use them.
struct SharedPart {
  static std::shared_ptr<const SharedPart> Of(absl::string_view bytes);

  std::string digest;
  // A delta from no base.
  std::string compressed;
};

// A value as a row stores it. It carries its base, so storing it never depends on what the database
// has already.
struct Packed {
  // A delta from `base`, or the value itself if that is null.
  std::string bytes;
  std::shared_ptr<const SharedPart> base;
  // Whether the base was made for this value.
  bool has_new_base = false;
};

std::string MakeDelta(absl::string_view bytes, absl::string_view base);
// kDataLoss if `delta` is damaged, or was made from another base.
absl::StatusOr<std::string> ApplyDelta(absl::string_view delta, absl::string_view base);

// The message with its maps in order, so that equal messages give equal bytes.
std::string SerializeInOrder(const google::protobuf::MessageLite& message);

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_DELTA_H_
