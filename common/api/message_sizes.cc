#include "common/api/message_sizes.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/api/terms.h"

namespace buildml {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// About the bytes that a field's values take.
Bytes SizeOfField(const Message& message, const FieldDescriptor* field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const bool repeats = field->is_repeated();
  Bytes size;
  std::string scratch;
  for (int i = 0; i < (repeats ? reflection.FieldSize(message, field) : 1); ++i) {
    size += Bytes(2);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      size += SizeOf(repeats ? reflection.GetRepeatedMessage(message, field, i)
                             : reflection.GetMessage(message, field));
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      size += Bytes(
          std::ssize(repeats ? reflection.GetRepeatedStringReference(message, field, i, &scratch)
                             : reflection.GetStringReference(message, field, &scratch)));
    }
  }
  return size;
}

// Null for an empty message.
const FieldDescriptor* LargestField(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  const FieldDescriptor* largest = nullptr;
  Bytes most;
  for (const FieldDescriptor* field : fields) {
    const Bytes size = SizeOfField(message, field);
    if (size <= most) continue;
    most = size;
    largest = field;
  }
  return largest;
}

// A field as the author of a pipeline knows it.
std::string WordsForField(const FieldDescriptor& field) {
  constexpr auto kWords = std::to_array<std::pair<absl::string_view, absl::string_view>>({
      {"buildml.v1.JobSpec.script", "\"run\""},
      {"buildml.v1.JobSpec.finally_script", "\"finally\""},
      {"buildml.v1.JobSpec.requirements", "\"runs_on\""},
      {"buildml.v1.JobSpec.junit_reports", "\"reports\""},
      {"buildml.v1.JobSpec.inputs", "the list of files from the jobs that it needs"},
      {"buildml.v1.JobSpec.checkouts", "the list of its checkouts and their tags"},
      {"buildml.v1.Outcome.outputs", "the list of its outputs"},
      {"buildml.v1.Outcome.tests", "the report of its tests"},
      {"buildml.store.v1.Release.publish", "the list of its files"},
  });
  for (const auto& [name, words] : kWords) {
    if (name == field.full_name()) return std::string(words);
  }
  if (field.containing_type() == v1::JobSpec::descriptor()) {
    return absl::StrCat("\"", field.name(), "\"");
  }
  return "its " + absl::StrReplaceAll(field.name(), {{"_", " "}});
}

// Drops the largest parts of `outcome` until it is within `limit`.
void DropLargestParts(v1::Outcome& outcome, Bytes limit) {
  outcome.DiscardUnknownFields();
  while (SizeOf(outcome) > limit) {
    v1::Outcome::GetReflection()->ClearField(&outcome, LargestField(outcome));
  }
}

}  // namespace

Bytes SizeOf(const Message& message) { return Bytes(static_cast<int64_t>(message.ByteSizeLong())); }

MessagePart LargestPart(const Message& message) {
  const FieldDescriptor* const field = LargestField(message);
  if (field == nullptr) return {};
  return {WordsForField(*field), SizeOfField(message, field)};
}

std::string DescribeExcess(const std::string& what, Bytes size, Bytes limit,
                           const MessagePart& largest) {
  return absl::StrCat(what, " comes to ", FormatBytes(size), ", over the limit of ",
                      FormatBytes(limit), "; ", FormatBytes(largest.size), " of that is ",
                      largest.name);
}

void FitReason(std::string& reason, Bytes most) {
  auto length = static_cast<size_t>(most.count());
  if (reason.size() <= length) return;
  while (length > 0 && (static_cast<unsigned char>(reason[length]) & 0xc0U) == 0x80U) --length;
  reason = absl::StrCat(absl::string_view(reason).substr(0, length), "...");
}

void FitOutcome(v1::Outcome& outcome) {
  const Bytes size = SizeOf(outcome);
  if (size <= kLargestOutcome) return;
  const std::string why =
      DescribeExcess("the job's result", size, kLargestOutcome, LargestPart(outcome)) +
      ", which is not kept";
  FitReason(*outcome.mutable_message());
  DropLargestParts(outcome, kLargestOutcome - KiB(1));
  if (Succeeded(outcome)) outcome.set_failure(v1::FAILURE_KIND_OUTPUTS);
  absl::StrAppend(outcome.mutable_message(), outcome.message().empty() ? "" : "; ", why);
}

void FitJob(v1::Job& job) {
  FitReason(*job.mutable_reason());
  if (job.attempts().empty()) return;
  Bytes size = SizeOf(job);
  for (v1::Attempt& attempt : *job.mutable_attempts()) {
    if (size <= kLargestItem) return;
    if (!attempt.has_outcome()) continue;
    size -= SizeOf(attempt);
    FitReason(*attempt.mutable_outcome()->mutable_message(), KiB(1));
    DropLargestParts(*attempt.mutable_outcome(), KiB(4));
    size += SizeOf(attempt);
  }
}

}  // namespace buildml
