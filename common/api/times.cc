#include "common/api/times.h"

#include "common/base/units.h"

namespace buildml {

google::protobuf::Timestamp ToProto(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp out;
  out.set_seconds(parts.tv_sec);
  out.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return out;
}

google::protobuf::Duration ToProto(absl::Duration duration) {
  google::protobuf::Duration out;
  out.set_seconds(absl::IDivDuration(duration, absl::Seconds(1), &duration));
  out.set_nanos(static_cast<int32_t>(absl::ToInt64Nanoseconds(duration)));
  return out;
}

absl::Time FromProto(const google::protobuf::Timestamp& time) {
  return absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos());
}

absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

std::string Ticking(absl::Duration duration) {
  return duration < absl::Seconds(1) ? "0s" : HumanDuration(duration);
}

std::string TimeTaken(const v1::Job& job, absl::Time now) {
  if (job.cached() || !job.has_start_time()) return "";
  const absl::Time start = FromProto(job.start_time());
  return job.has_end_time() ? HumanDuration(FromProto(job.end_time()) - start)
                            : Ticking(now - start);
}

std::string TimeTaken(const v1::Run& run, absl::Time now) {
  const absl::Time start = FromProto(run.create_time());
  return run.has_end_time() ? HumanDuration(FromProto(run.end_time()) - start)
                            : Ticking(now - start);
}

}  // namespace buildml
