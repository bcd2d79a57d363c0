#include "common/pipeline/diagnostics.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/odd_characters.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostShown = 50;
constexpr size_t kMostForOnePlace = 3;
constexpr size_t kLongestMessage = 600;
constexpr size_t kMostWork = size_t{256} << 20;
constexpr size_t kLargeWork = size_t{64} << 20;
constexpr size_t kMostCompared = size_t{256} << 20;

}  // namespace

std::string Location::ToString() const {
  return absl::StrCat(file == nullptr ? "" : Printable(*file), ":", line, ":", column);
}

WorkLabel LabelAt(const Location& at, absl::string_view job) {
  return WorkLabel({.file = at.file == nullptr ? absl::string_view() : *at.file,
                    .line = at.line,
                    .column = at.column,
                    .job = job});
}

absl::Status Refuse(absl::string_view text, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", why));
}

void Diagnostics::Add(const Location& at, absl::string_view message) {
  WorkBudget::Checkpoint();
  ++reported_;
  std::vector<std::string>& here =
      messages_[{at.file == nullptr ? "" : *at.file, at.line, at.column}];
  if (here.size() == kMostForOnePlace) return;
  const std::string shown = Shorten(message, kLongestMessage);
  std::string line = absl::StrCat(at.ToString(), ": ", shown, OddCharacterAdvice(shown));
  if (std::find(here.begin(), here.end(), line) == here.end()) here.push_back(std::move(line));
}

void Diagnostics::Abort(const absl::Status& status) {
  ++reported_;
  aborted_.Update(status);
}

std::string Diagnostics::Suggest(absl::string_view word,
                                 const std::vector<std::string>& candidates) {
  if (messages_.size() > 2 * kMostShown || compared_ > kMostCompared) return "";
  for (const std::string& candidate : candidates) {
    compared_ += (word.size() + 1) * (candidate.size() + 1);
  }
  return compared_ > kMostCompared ? "" : DidYouMean(word, candidates);
}

bool Diagnostics::Spend(size_t work, const Location& at) {
  WorkBudget::Checkpoint();
  if (exhausted()) return false;
  work_ += work;
  if (work_ > kLargeWork && large_work_ == nullptr) large_work_ = std::make_shared<LargeWork>();
  if (!exhausted()) return true;
  Add(at, absl::StrCat("the pipeline comes to more than ", kMostWork >> 20,
                       " MiB with its matrices, calls and expressions expanded"));
  return false;
}

bool Diagnostics::exhausted() const { return work_ > kMostWork; }

bool Diagnostics::FitsInJob(size_t size) {
  if (!job_size_) return true;
  *job_size_ += size;
  return *job_size_ <= kLargestJob;
}

size_t Diagnostics::EndJob() { return std::exchange(job_size_, std::nullopt).value_or(0); }

absl::Status Diagnostics::ToStatus() const {
  if (!aborted_.ok() || messages_.empty()) return aborted_;
  std::vector<std::string> lines;
  int64_t left_out = 0;
  for (const auto& [place, here] : messages_) {
    for (const std::string& line : here) {
      if (lines.size() < kMostShown) {
        lines.push_back(line);
      } else {
        ++left_out;
      }
    }
  }
  if (left_out > 0) lines.push_back(absl::StrCat("and ", Count(left_out, "more error")));
  return absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
}

}  // namespace buildml::pipeline
