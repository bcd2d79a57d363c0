#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/reports/tally.h"
#include "common/api/reports.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Lines = std::vector<std::string>;

TestTally NewTally() {
  return TestTally([](absl::string_view text) {
    return absl::StrReplaceAll(text, {{"s3<ret&", "***"}});
  });
}

// The counts, and then a line for each listed test.
Lines LinesOf(const TestTally& tally) {
  const v1::TestReport report = tally.Report();
  Lines lines = {TestCountsPhrase(report)};
  for (int index = 0; index < report.failures_size(); ++index) {
    const v1::FailedTest& test = report.failures(index);
    lines.push_back(
        absl::StrCat(TestStateWord(report, index), " ", test.name(), ": ", test.message()));
  }
  return lines;
}

Lines Read(const std::string& xml) {
  TestTally tally = NewTally();
  Ok(tally.Add("report.xml", xml));
  return LinesOf(tally);
}

TEST_CASE("pytest: a test with two entries, a collection error and an interrupted test") {
  CHECK(Read(R"(<testsuites><testsuite name="pytest" errors="2" failures="1" skipped="1" tests="4">
      <testcase classname="" name="t.gone"><error message="collection failure">E  no</error></testcase>
      <testcase classname="t.a" name="ok[1-x]"><system-out>noise</system-out></testcase>
      <testcase classname="t.a" name="two"><failure message="assert 0">def two():</failure></testcase>
      <testcase classname="t.a" name="two"><error message="failed on teardown"/></testcase>
      <testcase classname="t.a" name="known"><skipped type="pytest.xfail" message=""/></testcase>
      <testcase time="0.1"/>
    </testsuite></testsuites>)") == Lines{"1 passed, 2 failed, 1 skipped",
                                          "failed t.gone: collection failure",
                                          "failed t.a.two: assert 0"});
}

TEST_CASE("pytest-rerunfailures: an entry that the suite does not count is a try that failed") {
  CHECK(Read(R"(<testsuite name="pytest" failures="1" skipped="1" tests="3">
      <testcase name="late"/><testcase name="never"/><testcase name="gives_up"/>
      <testcase name="late"/><testcase name="never"><failure message="no"/></testcase>
      <testcase name="gives_up"><skipped/></testcase>
    </testsuite>)") ==
        Lines{"1 passed, 1 failed, 1 skipped, 1 flaky", "failed never: no", "flaky late: "});
  // With --keep-duplicates or --dist each, both entries are counted.
  CHECK(Read(R"(<testsuite tests="2"><testcase name="a"/><testcase name="a"/></testsuite>)") ==
        Lines{"1 passed"});
}

TEST_CASE("GoogleTest: disabled tests, several failures, and a failure outside any test") {
  CHECK(Read(R"(<testsuites tests="4" failures="1" name="AllTests"><testsuite name="Gemm" tests="4">
      <testcase name="Small/0" status="run" result="completed" classname="Gemm"/>
      <testcase name="DISABLED_Big" status="notrun" result="suppressed" classname="Gemm"/>
      <testcase name="Fp8" status="run" result="skipped" classname="Gemm"/>
      <testcase name="Odd" status="run" result="completed" classname="Gemm">
        <failure message="a.cc:3&#x0A;first"><![CDATA[a.cc:3]]></failure><failure message="second"/>
      </testcase></testsuite>
      <testsuite name="NonTestSuiteFailure" tests="1" failures="1">
        <testcase name="" classname=""><failure message="no device"/></testcase>
    </testsuite></testsuites>)") == Lines{"1 passed, 2 failed, 2 skipped",
                                          "failed Gemm.Odd: a.cc:3\nfirst",
                                          "failed NonTestSuiteFailure: no device"});
}

TEST_CASE("CTest: the output is the message, and a test that could not start has failed") {
  CHECK(Read(R"x(<testsuite name="(empty)" tests="5" failures="1">
      <testcase name="ok" classname="ok" status="run"><system-out>fine</system-out></testcase>
      <testcase name="bad" classname="bad" status="fail">
        <failure message=""/><system-out>boom</system-out></testcase>
      <testcase name="gone" classname="gone" status="notrun">
        <skipped message="Unable to find executable"/></testcase>
      <testcase name="skip" classname="skip" status="notrun">
        <skipped message="SKIP_RETURN_CODE=77"/></testcase>
      <testcase name="off" classname="off" status="disabled"/>
    </testsuite>)x") == Lines{"1 passed, 2 failed, 2 skipped", "failed bad: boom",
                              "failed gone: Unable to find executable"});
}

TEST_CASE("Surefire: flaky failures and reruns") {
  CHECK(Read(R"(<testsuite name="a.T" tests="2" errors="1"><properties><property/></properties>
      <testcase name="late" classname="a.T">
        <flakyFailure><stackTrace>at late</stackTrace></flakyFailure></testcase>
      <testcase name="never" classname="a.T"><error message="one"/><rerunError message="two"/></testcase>
    </testsuite>)") ==
        Lines{"1 passed, 1 failed, 1 flaky", "failed a.T.never: one", "flaky a.T.late: at late"});
}

TEST_CASE("Bazel: the reports of repeated tries only make tests flaky") {
  const auto target = [](const std::string& name, bool fails) {
    return absl::StrCat("<testsuites><testsuite><testcase name='", name, "' status='run'>",
                        fails ? "<error message='exited with error code 1'/>" : "",
                        "</testcase><system-out>log</system-out></testsuite></testsuites>");
  };
  TestTally tally = NewTally();
  Ok(tally.Add("logs/a/test.xml", target("a", false)));
  Ok(tally.Add("logs/a/test_attempts/attempt_1.xml", target("a", true)));
  Ok(tally.Add("logs/b/test.xml", target("b", true)));
  Ok(tally.Add("logs/b/test_attempts/attempt_1.xml", target("b", true)));
  CHECK(LinesOf(tally) == Lines{"1 passed, 1 failed, 1 flaky", "failed b: exited with error code 1",
                                "flaky a: exited with error code 1"});
  CHECK(tally.PassedNames() == "a\n");
}

TEST_CASE("a failure is not lost to a pass of the same name, or for want of a test") {
  TestTally tally = NewTally();
  Ok(tally.Add("fp16.xml", "<testsuite><testcase name='a'><failure/></testcase></testsuite>"));
  Ok(tally.Add("fp32.xml", "<testsuite><testcase name='a'/></testsuite>"));
  CHECK(LinesOf(tally) == Lines{"1 passed, 1 failed", "failed a: "});
  CHECK(tally.PassedNames().empty());
  CHECK(Read("<testsuite name='s'><error>crashed</error></testsuite>") ==
        Lines{"1 failed", "failed s: crashed"});
  CHECK_THAT(Read("<testsuites errors='1'><testsuite name='s' errors='1'/></testsuites>").at(1),
             Has("failed s: the suite counts failures"));
  CHECK(Read("<testsuites/>") == Lines{"no tests"});
}

TEST_CASE("a report is read however it is encoded") {
  const std::string body = "<testsuite>\r\n<testcase name='é'><failure/></testcase></testsuite>";
  for (const char* start : {"", "\xEF\xBB\xBF", "<?xml version='1.0' encoding='utf8'?>\r\n",
                            "<!DOCTYPE testsuite SYSTEM 'junit.dtd'>"}) {
    CHECK(Read(start + body) == Lines{"1 failed", "failed é: "});
  }
  std::string utf16 = "\xFF\xFE";
  for (const char c : std::string("<testsuite><testcase name='a'/></testsuite>"))
    utf16 += {c, '\0'};
  CHECK(Read(utf16) == Lines{"1 passed"});
}

TEST_CASE("a broken report is refused with the cause, and adds nothing") {
  std::string deep = "<testsuite>";
  for (int depth = 0; depth < 200; ++depth) deep += "<a>";
  for (const auto& [xml, cause] : std::vector<std::pair<std::string, std::string>>{
           {" \n", "it is empty"},
           {"<testsuite>\n<testcase name='a'/>", "line 2: the XML is cut short"},
           {"<testsuite><testcase name='a", "cut short"},
           {"<testsuite>\x1B[0m</testsuite>", "line 1: it is not valid XML"},
           {"<testsuite/><testsuite/>", "junk after document"},
           {"<coverage/>", "its root is \"coverage\""},
           {"<!DOCTYPE a [<!ENTITY b 'c'>]><testsuite/>", "DOCTYPE"},
           {deep, "nested too deeply"}}) {
    TestTally tally = NewTally();
    CHECK_THAT(ErrorOf(tally.Add("report.xml", xml)), Has(cause));
    CHECK(LinesOf(tally) == Lines{"no tests"});
  }
}

TEST_CASE("texts are masked before they are cut, and the list is bounded") {
  std::string xml = "<testsuite>";
  for (int number = 0; number < 150; ++number) {
    absl::StrAppend(&xml, "<testcase name='s3&lt;ret&amp;&#10;", std::string(400, 'n'), number,
                    "'><failure>", std::string(396, 'm'), "<![CDATA[s3<]]>ret&amp;éé</failure>",
                    "</testcase>");
  }
  TestTally tally = NewTally();
  Ok(tally.Add("report.xml", xml + "</testsuite>"));
  const v1::TestReport report = tally.Report();
  CHECK(report.failed() == 150);
  REQUIRE(report.failures_size() == kMostListedTests);
  CHECK(report.failures(0).message() == std::string(396, 'm') + "***...");
  CHECK(report.failures(0).name().starts_with("***\\x0annn"));
  CHECK(report.failures(0).name().size() < 320);
  CHECK(report.failures(0).name() != report.failures(1).name());
}

}  // namespace
}  // namespace buildml::agent
