// The sizes of the messages between the server, agents and clients. gRPC ends a call whose message
// is too large, and an agent would then connect again and meet the same message.

#ifndef COMMON_API_MESSAGE_SIZES_H_
#define COMMON_API_MESSAGE_SIZES_H_

#include <string>

#include "buildml/v1/runs.pb.h"
#include "buildml/v1/work.pb.h"
#include "common/base/units.h"

namespace buildml {

// The most that the server, an agent or a client receives as one message. Released programs have
// this limit, so it cannot be raised.
inline constexpr Bytes kLargestMessage = MiB(64);
// The most that one item of a message may be, which leaves room for the rest.
inline constexpr Bytes kLargestItem = MiB(56);
// A message of several items takes no more once it is this large.
inline constexpr Bytes kFullMessage = MiB(2);

// The limits on what one job is told to do, secrets and logins included; on what comes of one
// attempt; and on a run without its jobs.
inline constexpr Bytes kLargestOrder = MiB(16);
inline constexpr Bytes kLargestOutcome = MiB(16);
inline constexpr Bytes kLargestRun = KiB(256);
// The limit on a job's reason, which may quote its pipeline.
inline constexpr Bytes kLongestReason = KiB(32);

Bytes SizeOf(const google::protobuf::Message& message);

struct MessagePart {
  // For people, such as "its env".
  std::string name;
  Bytes size;
};
// The field of `message` that takes the most bytes.
MessagePart LargestPart(const google::protobuf::Message& message);

// "WHAT comes to 20 MiB, over the limit of 16 MiB; 19 MiB of that is its env".
std::string DescribeExcess(const std::string& what, Bytes size, Bytes limit,
                           const MessagePart& largest);

// Cuts `reason` between characters if it is longer than `most`.
void FitReason(std::string& reason, Bytes most = kLongestReason);
// Makes an outcome over kLargestOutcome a failure that says so, without its largest parts.
void FitOutcome(v1::Outcome& outcome);
// Leaves out the lists in the outcomes of a job's attempts, oldest first, until it is within
// kLargestItem. The job's own outputs and values stay.
void FitJob(v1::Job& job);

}  // namespace buildml

#endif  // COMMON_API_MESSAGE_SIZES_H_
