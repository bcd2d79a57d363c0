#include "agent/connection/report_queue.h"

#include "common/api/message_sizes.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

v1::AttachRequest News(const std::string& id, v1::AttemptPhase phase, int64_t millicpus) {
  v1::AttachRequest news;
  news.mutable_host()->set_millicpus(millicpus);
  news.mutable_inventory()->add_mirrors("m");
  news.add_attempts()->set_attempt_id(id);
  news.mutable_attempts(0)->set_phase(phase);
  return news;
}

TEST_CASE("a stream starts with the whole state and goes on with what changed") {
  ReportQueue reports;
  reports.Post(News("a", v1::ATTEMPT_PHASE_ENDED, 1));
  reports.Post(News("b", v1::ATTEMPT_PHASE_SETUP, 1));
  CHECK(reports.Open().attempts_size() == 2);

  reports.Post(News("b", v1::ATTEMPT_PHASE_RUNNING, 1));
  reports.Post(News("b", v1::ATTEMPT_PHASE_UPLOADING, 1));
  v1::AttachRequest next = reports.Next().value();
  REQUIRE(next.attempts_size() == 1);
  CHECK(next.attempts(0).phase() == v1::ATTEMPT_PHASE_UPLOADING);
  CHECK_FALSE(next.has_host());
  CHECK_FALSE(next.has_inventory());

  reports.Post(News("b", v1::ATTEMPT_PHASE_ENDED, 2));
  next = reports.Next().value();
  CHECK(next.host().millicpus() == 2);
  CHECK(next.attempts_size() == 1);

  reports.Forget("a");
  reports.Close();
  CHECK_FALSE(reports.Next().has_value());
  next = reports.Open();
  REQUIRE(next.attempts_size() == 1);
  CHECK(next.attempts(0).phase() == v1::ATTEMPT_PHASE_ENDED);
  CHECK(next.inventory().mirrors_size() == 1);
}

TEST_CASE("answers are sent even when they say nothing new") {
  ReportQueue reports;
  reports.Post(News("a", v1::ATTEMPT_PHASE_SETUP, 1));
  reports.Open();
  v1::AttachRequest answer;
  answer.set_listed_images(7);
  reports.Post(answer);
  const v1::AttachRequest next = reports.Next().value();
  CHECK(next.listed_images() == 7);
  CHECK(next.inventory().mirrors_size() == 1);
  answer.Clear();
  answer.mutable_probe_result();
  reports.Post(answer);
  CHECK(reports.Next().value().has_probe_result());
}

TEST_CASE("an attempt that is only remembered is in a greeting, and is no news") {
  ReportQueue reports;
  reports.Open();
  v1::AttemptReport report;
  report.set_attempt_id("a");
  reports.Remember(report);
  v1::AttachRequest news;
  news.mutable_load()->set_free_disk_bytes(1);
  reports.Post(news);
  CHECK(reports.Next()->attempts().empty());
  const v1::AttachRequest greeting = reports.Open();
  CHECK(greeting.attempts_size() == 1);
  CHECK(greeting.load().free_disk_bytes() == 1);
}

TEST_CASE("the first message names every attempt, and large outcomes follow one by one") {
  ReportQueue reports;
  for (const char* id : {"a", "b", "c", "d", "e", "f"}) {
    v1::AttachRequest news = News(id, v1::ATTEMPT_PHASE_ENDED, 1);
    const Bytes size = id[0] == 'f' ? kLargestOutcome : MiB(15);
    news.mutable_attempts(0)->mutable_outcome()->add_outputs()->mutable_path()->resize(
        size.count());
    reports.Post(std::move(news));
  }
  const v1::AttachRequest first = reports.Open();
  REQUIRE(first.attempts_size() == 6);
  CHECK(SizeOf(first) < kLargestMessage);
  CHECK(first.attempts(0).phase() == v1::ATTEMPT_PHASE_ENDED);
  CHECK(first.attempts(1).phase() == v1::ATTEMPT_PHASE_UPLOADING);
  for (const char* id : {"b", "c", "d", "e", "f"}) {
    const v1::AttachRequest next = reports.Next().value();
    REQUIRE(next.attempts_size() == 1);
    CHECK(next.attempts(0).attempt_id() == id);
    CHECK(next.attempts(0).phase() == v1::ATTEMPT_PHASE_ENDED);
    CHECK(next.attempts(0).outcome().outputs().empty() == (id[0] == 'f'));
  }
}

}  // namespace
}  // namespace buildml::agent
