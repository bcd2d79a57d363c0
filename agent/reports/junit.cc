#include "agent/reports/junit.h"

#include <expat.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr size_t kDeepestElement = 100;

class Attributes {
 public:
  explicit Attributes(const XML_Char** pairs) : pairs_(pairs) {}

  absl::string_view Text(absl::string_view name) const {
    for (const XML_Char** pair = pairs_; *pair != nullptr; pair += 2) {
      if (name == pair[0]) return pair[1];
    }
    return "";
  }

  std::optional<int> Number(absl::string_view name) const {
    int number = 0;
    return absl::SimpleAtoi(Text(name), &number) ? std::optional(number) : std::nullopt;
  }

 private:
  const XML_Char** pairs_;
};

// CTest fails a test that it could not start for one of these reasons, and yet writes it as
// skipped.
bool IsCtestFailure(absl::string_view why_skipped) {
  return why_skipped == "Unable to find executable" || why_skipped == "Required Files Missing" ||
         why_skipped == "Fixture dependency failed";
}

// Takes the events of one XML document.
class JunitReader {
 public:
  using Result = JunitTest::Result;

  // `encoding` overrides the one that the document declares, unless it is null.
  explicit JunitReader(const char* encoding) : parser_(XML_ParserCreate(encoding), XML_ParserFree) {
    XML_SetUserData(parser_.get(), this);
    XML_SetElementHandler(
        parser_.get(),
        [](void* self, const XML_Char* name, const XML_Char** attributes) {
          static_cast<JunitReader*>(self)->Open(name, Attributes(attributes));
        },
        [](void* self, const XML_Char* /*name*/) { static_cast<JunitReader*>(self)->Close(); });
    XML_SetCharacterDataHandler(parser_.get(), [](void* self, const XML_Char* text, int size) {
      std::string* const kept = static_cast<JunitReader*>(self)->text_;
      if (kept != nullptr) kept->append(text, size);
    });
    XML_SetStartDoctypeDeclHandler(parser_.get(), [](void* self, const XML_Char*, const XML_Char*,
                                                     const XML_Char*, int has_declarations) {
      if (has_declarations == 0) return;
      static_cast<JunitReader*>(self)->Refuse("a DOCTYPE with declarations is not allowed");
    });
  }
  JunitReader(const JunitReader&) = delete;
  JunitReader& operator=(const JunitReader&) = delete;

  XML_Error error() const { return XML_GetErrorCode(parser_.get()); }

  absl::StatusOr<std::vector<JunitTest>> Read(absl::string_view xml) {
    if (XML_Parse(parser_.get(), xml.data(), static_cast<int>(xml.size()), XML_TRUE) ==
        XML_STATUS_OK) {
      return Finish();
    }
    if (refusal_.empty()) {
      const bool is_cut = error() == XML_ERROR_NO_ELEMENTS || error() == XML_ERROR_UNCLOSED_TOKEN ||
                          error() == XML_ERROR_UNCLOSED_CDATA_SECTION;
      refusal_ = is_cut ? "the XML is cut short"
                        : absl::StrCat("it is not valid XML: ", XML_ErrorString(error()));
    }
    return absl::InvalidArgumentError(
        absl::StrCat("line ", XML_GetCurrentLineNumber(parser_.get()), ": ", refusal_));
  }

 private:
  enum class Element : uint8_t { kSuite, kEntry, kOther };

  struct Suite {
    std::string name;
    std::optional<int> declared_tests;
    bool declares_failures = false;
    int entries = 0;
    // The value of `failures_` when the suite began.
    int64_t failures_before = 0;
    // The index in `tests_` of the test that is named after the suite.
    std::optional<size_t> own_test;
  };

  // A <testcase>, or a failure that belongs to a whole suite.
  struct Entry {
    std::string name;
    Result result = Result::kPassed;
    bool retried = false;
    // The `message` and the text of the failure, and the text of <system-out>.
    std::string message;
    std::string details;
    std::string output;
  };

  struct Merged {
    JunitTest test;
    int passed_entries = 0;
    bool passed_last = false;
  };

  void Refuse(std::string why) {
    refusal_ = std::move(why);
    XML_StopParser(parser_.get(), XML_FALSE);
  }

  void Open(absl::string_view tag, const Attributes& attributes) {
    const bool is_suite = tag == "testsuite" || tag == "testsuites";
    if (open_.empty() && !is_suite) {
      return Refuse(absl::StrCat("it is not a JUnit report: its root is ", Quote(tag, kWholeText),
                                 ", not \"testsuites\" or \"testsuite\""));
    }
    if (open_.size() == kDeepestElement) return Refuse("its elements are nested too deeply");
    const Element parent = open_.empty() ? Element::kSuite : open_.back();
    Element element = Element::kOther;
    if (parent == Element::kEntry) {
      OpenInEntry(tag, attributes);
    } else if (parent == Element::kSuite && is_suite) {
      element = Element::kSuite;
      suites_.push_back({.name = std::string(attributes.Text("name")),
                         .declared_tests = attributes.Number("tests"),
                         .declares_failures = attributes.Number("failures").value_or(0) > 0 ||
                                              attributes.Number("errors").value_or(0) > 0,
                         .failures_before = failures_});
    } else if (parent == Element::kSuite && tag == "testcase") {
      element = Element::kEntry;
      OpenTestCase(attributes);
    } else if (parent == Element::kSuite && (tag == "failure" || tag == "error")) {
      element = Element::kEntry;
      entry_ = {};
      OpenInEntry(tag, attributes);
    }
    open_.push_back(element);
  }

  void OpenTestCase(const Attributes& attributes) {
    ++suites_.back().entries;
    const absl::string_view group = attributes.Text("classname");
    const absl::string_view name = attributes.Text("name");
    entry_ = {.name = group == name
                          ? std::string(name)
                          : absl::StrCat(group, group.empty() || name.empty() ? "" : ".", name)};
    const absl::string_view status = attributes.Text("status");
    const absl::string_view result = attributes.Text("result");
    if (status == "notrun" || status == "disabled" || result == "skipped" ||
        result == "suppressed") {
      entry_.result = Result::kSkipped;
    } else if (status == "fail" || status == "failed") {
      entry_.result = Result::kFailed;
    }
  }

  void OpenInEntry(absl::string_view tag, const Attributes& attributes) {
    const absl::string_view message = attributes.Text("message");
    const bool fails =
        tag == "failure" || tag == "error" || (tag == "skipped" && IsCtestFailure(message));
    const bool retries = tag == "flakyFailure" || tag == "flakyError" || tag == "rerunFailure" ||
                         tag == "rerunError" || tag == "rerun";
    if (fails || retries) {
      if (fails) entry_.result = Result::kFailed;
      entry_.retried = entry_.retried || retries;
      if (!entry_.message.empty() || !entry_.details.empty()) return;
      entry_.message = std::string(message);
      Keep(entry_.details);
    } else if (tag == "skipped" && entry_.result != Result::kFailed) {
      entry_.result = Result::kSkipped;
    } else if (tag == "system-out" && entry_.result == Result::kFailed && entry_.details.empty()) {
      Keep(entry_.output);
    }
  }

  // Gathers the text of the element that is being opened in `text`.
  void Keep(std::string& text) {
    text_ = &text;
    text_depth_ = open_.size();
  }

  void Close() {
    // Expat still reports the end of an empty element whose start was refused.
    if (!refusal_.empty()) return;
    const Element element = open_.back();
    open_.pop_back();
    if (open_.size() == text_depth_) text_ = nullptr;
    if (element == Element::kEntry) CloseEntry();
    if (element == Element::kSuite) CloseSuite();
  }

  void CloseSuite() {
    const Suite& suite = suites_.back();
    if (suite.declares_failures && failures_ == suite.failures_before) {
      entry_ = {.result = Result::kFailed,
                .message = "the suite counts failures, and names no test that failed"};
      CloseEntry();
    }
    has_uncounted_entries_ =
        has_uncounted_entries_ || suite.entries > suite.declared_tests.value_or(suite.entries);
    suites_.pop_back();
  }

  void CloseEntry() {
    // pytest writes an entry with no name for the test during which it was interrupted.
    if (entry_.name.empty() && entry_.result != Result::kFailed) return;
    if (tests_.size() == kMaxTests) {
      return Refuse(absl::StrCat("it is past the limit of ", kMaxTests, " tests"));
    }
    Merged& merged = tests_[entry_.name.empty() ? IndexOfSuite() : IndexOf(entry_.name)];
    merged.passed_last = entry_.result == Result::kPassed;
    if (merged.passed_last) ++merged.passed_entries;
    if (entry_.result == Result::kFailed) ++failures_;
    JunitTest& test = merged.test;
    test.result = std::max(test.result, entry_.result);
    test.retried = test.retried || entry_.retried;
    if (!test.message.empty()) return;
    test.message = std::string(absl::StripAsciiWhitespace(absl::StrCat(
        entry_.message.empty() ? entry_.details : entry_.message, "\n", entry_.output)));
  }

  size_t IndexOf(const std::string& name) {
    const auto [found, is_new] = index_.try_emplace(name, tests_.size());
    if (is_new) tests_.push_back({.test = {.name = name}});
    return found->second;
  }

  size_t IndexOfSuite() {
    Suite& suite = suites_.back();
    if (!suite.own_test) suite.own_test = IndexOf(suite.name.empty() ? "(no name)" : suite.name);
    return *suite.own_test;
  }

  std::vector<JunitTest> Finish() {
    std::vector<JunitTest> tests;
    tests.reserve(tests_.size());
    for (Merged& merged : tests_) {
      JunitTest& test = tests.emplace_back(std::move(merged.test));
      // Under pytest-rerunfailures, a try that failed and was repeated has an entry that looks like
      // a pass, and that its suite does not count.
      if (has_uncounted_entries_ && merged.passed_entries > (merged.passed_last ? 1 : 0)) {
        test.retried = true;
        if (!merged.passed_last && test.result == Result::kPassed) test.result = Result::kSkipped;
      }
    }
    return tests;
  }

  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser_;
  std::string refusal_;
  std::vector<Element> open_;
  std::vector<Suite> suites_;
  Entry entry_;
  // The part of `entry_` that takes the document's text, or null, and the depth of its element.
  std::string* text_ = nullptr;
  size_t text_depth_ = 0;

  std::vector<Merged> tests_;
  absl::flat_hash_map<std::string, size_t> index_;
  int64_t failures_ = 0;
  bool has_uncounted_entries_ = false;
};

}  // namespace

absl::StatusOr<std::vector<JunitTest>> ParseJunit(absl::string_view xml) {
  if (std::ssize(xml) > kMaxJunitFile.count()) {
    return absl::InvalidArgumentError("it is past the limit of " + FormatBytes(kMaxJunitFile));
  }
  if (absl::StripAsciiWhitespace(xml).empty()) return absl::InvalidArgumentError("it is empty");
  JunitReader reader(nullptr);
  absl::StatusOr<std::vector<JunitTest>> tests = reader.Read(xml);
  // Expat does not know spellings such as Python's "utf8".
  if (reader.error() == XML_ERROR_UNKNOWN_ENCODING) return JunitReader("UTF-8").Read(xml);
  return tests;
}

}  // namespace buildml::agent
