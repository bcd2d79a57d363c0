#include "agent/state/attempt_folder.h"

#include "absl/strings/str_cat.h"

namespace buildml::agent {
namespace {

constexpr int kFormatVersion = 1;

}  // namespace

absl::Status AttemptFolder::Create(const v1::Assignment& assignment) const {
  RETURN_IF_ERROR(MakeDirectories(root_, 0700));
  records::Order record;
  record.set_format_version(kFormatVersion);
  *record.mutable_assignment() = assignment;
  return WriteRecord(order(), record);
}

absl::StatusOr<v1::Assignment> AttemptFolder::ReadAssignment() const {
  ASSIGN_OR_RETURN(const auto record, ReadRecord<records::Order>(order()));
  if (record.format_version() != kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(order().string(), " has format ",
                                                      record.format_version(),
                                                      "; this agent reads ", kFormatVersion));
  }
  return record.assignment();
}

absl::Status AttemptFolder::Remove() const {
  RETURN_IF_ERROR(RemoveTree(order()));
  return RemoveTree(root_);
}

absl::Status WriteRecord(const Path& path, const google::protobuf::MessageLite& message) {
  return WriteFileDurably(path, message.SerializeAsString(), 0600);
}

}  // namespace buildml::agent
