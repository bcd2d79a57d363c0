#include "client/report/approvals.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/report/phrases.h"
#include "common/api/approvals.h"
#include "common/base/text.h"

namespace buildml::client {

std::string DecisionsText(const std::vector<v1::Job>& jobs, const Canvas& canvas) {
  Table table({"APPROVAL", "DECISION"});
  bool any = false;
  for (const v1::Job& job : jobs) {
    if (!job.approval().has_decide_time()) continue;
    table.Add({{job.name()}, {DecisionPhrase(job.approval())}});
    any = true;
  }
  return any ? "\n" + table.Text(canvas) : "";
}

std::string ApprovalHint(int64_t run_id, const std::vector<v1::Job>& jobs) {
  const auto waiting = std::ranges::find_if(jobs, AwaitsApproval);
  if (waiting == jobs.end()) return "";
  const std::string name = Printable(waiting->name());
  const std::string words = absl::StrCat(" ", run_id, " ", ShellWord(name), "\n");
  return absl::StrCat("\n", name, " waits for approval.\n",  //
                      "  what it would do:  buildctl-ml why", words,
                      "  let it go on:      buildctl-ml approve", words,
                      "  fail it:           buildctl-ml reject", words);
}

std::string ExactApprovalHint(int64_t run_id, const v1::Job& job) {
  constexpr size_t kSubjectDigits = 16;
  if (!AwaitsApproval(job)) return "";
  const std::string words = absl::StrCat(run_id, " ", ShellWord(Printable(job.name())));
  return absl::StrCat("\nTo approve exactly this:  buildctl-ml approve ", words, " --subject ",
                      Printable(job.approval().subject().substr(0, kSubjectDigits)),
                      "\nTo reject it:             buildctl-ml reject ", words, "\n");
}

}  // namespace buildml::client
