#include "server/failover/choice.h"

#include "server/failover/database_follower.h"
#include "tests/support/testing.h"

namespace buildml::server::failover {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Data = Choice::Data;

struct TwoServers {
  Choice Of(const Candidate& self) const { return Ok(Choose(FormatLease(lease), true, self)); }

  LeaseRecord lease = {.term = 7,
                       .holder = "a",
                       .process = "p",
                       .place = "place-a",
                       .duration = absl::Seconds(20),
                       .short_terms = 1,
                       .folder = "folder-a",
                       .mark = 40,
                       .copy = "terms/0000000006/ab",
                       .format = 21,
                       .key = "key"};
  Candidate holder = {.state = {.id = "folder-a", .mark = 40, .term = 7},
                      .place = "place-a",
                      .has_database = true,
                      .key = "key",
                      .format = 21,
                      .lease = absl::Seconds(15)};
  Candidate standby = {.place = "place-b", .key = "key", .format = 21, .lease = absl::Seconds(15)};
};

TEST_CASE_METHOD(TwoServers, "a standby waits for the holder's duration, unless it is released") {
  CHECK(Of(standby).data == Data::kCopy);
  CHECK(Of(standby).patience == absl::Seconds(20));
  CHECK(Of(standby).lease == lease);
  lease.is_released = true;
  CHECK(Of(standby).patience == absl::ZeroDuration());
}

TEST_CASE_METHOD(TwoServers, "a holder goes on at once only where its old process must be gone") {
  CHECK(Of(holder).data == Data::kOwnFolder);
  CHECK(Of(holder).patience == absl::ZeroDuration());
  holder.place = "a copy of the folder, or the next boot";
  CHECK(Of(holder).data == Data::kOwnFolder);
  CHECK(Of(holder).patience == lease.duration);
}

TEST_CASE_METHOD(TwoServers, "a folder that the lease has gone past is never served") {
  SECTION("an older snapshot") { holder.state.mark = 39; }
  SECTION("another server has served since") { lease.folder = "folder-b"; }
  SECTION("its database is gone") { holder.has_database = false; }
  CHECK(Of(holder).data == Data::kCopy);
}

TEST_CASE_METHOD(TwoServers, "a holder that keeps dying gives way, if anybody can take over") {
  lease.short_terms = kMostShortTerms;
  CHECK(Of(holder).patience > Of(standby).patience);
  lease.copy.clear();
  CHECK(Of(holder).patience == absl::ZeroDuration());
}

TEST_CASE_METHOD(TwoServers, "a standby needs a copy that it can read") {
  lease.is_released = true;
  lease.format = 22;
  CHECK(Of(standby).data == Data::kNone);
  CHECK_THAT(Of(standby).reason, Has("until it is upgraded"));
  lease.format = 20;
  CHECK(Of(standby).data == Data::kCopy);
  lease.copy.clear();
  CHECK(Of(standby).data == Data::kNone);
  CHECK_THAT(Of(standby).reason, Has("first copy"));
}

TEST_CASE_METHOD(TwoServers, "another key and a stranger's database are refused") {
  standby.key = "";
  CHECK_THAT(ErrorOf(Choose(FormatLease(lease), true, standby)), Has("lacks its secrets.key"));
  standby.has_database = true;
  CHECK_THAT(ErrorOf(Choose(FormatLease(lease), true, standby)), Has("--take-over"));
  CHECK_THAT(ErrorOf(Choose("another-id\n", false, standby)), Has("--take-over"));
}

TEST_CASE_METHOD(TwoServers, "only its own folder turns a plain owner into a lease") {
  holder.folder_id = "id\n";
  CHECK(Ok(Choose("id\n", false, holder)).data == Data::kOwnFolder);
  CHECK(Ok(Choose("id\n", false, standby)).data == Data::kNone);
  CHECK(Ok(Choose("", false, standby)).data == Data::kNone);
  CHECK(Ok(Choose("taken-over\n", true, holder)).data == Data::kNone);
}

TEST_CASE_METHOD(TwoServers, "a new bucket goes to a database first, and a used one to nobody") {
  CHECK(Ok(Choose(std::nullopt, false, holder)).patience == absl::ZeroDuration());
  CHECK(Ok(Choose(std::nullopt, false, standby)).patience == absl::Seconds(5));
  CHECK(Ok(Choose(std::nullopt, true, holder)).data == Data::kNone);
  CHECK_THAT(Ok(Choose("{\"term\": 8", true, holder)).reason, Has("damaged"));
}

TEST_CASE_METHOD(TwoServers, "a bucket that has lost data replaces no database") {
  standby.state.bucket = "s3://builds/";
  const Choice emptied = Ok(Choose(std::nullopt, false, standby));
  CHECK(emptied.data == Data::kNone);
  CHECK_THAT(emptied.reason, Has("has been emptied"));
  holder.state.bucket = standby.state.bucket;
  CHECK(Ok(Choose(std::nullopt, false, holder)).data == Data::kOwnFolder);

  lease.term = 6;
  lease.folder = "folder-b";
  CHECK_THAT(ErrorOf(Choose(FormatLease(lease), true, holder)), Has("the later term 7"));
}

TEST_CASE("stillness counts from the first answer to the last question") {
  const auto at = [](int seconds) { return absl::FromUnixSeconds(seconds); };
  const absl::Duration gap = absl::Seconds(7);
  Stillness stillness;
  CHECK(stillness.Note("x", at(0), at(2), gap) == absl::ZeroDuration());
  CHECK(stillness.Note("x", at(5), at(8), gap) == absl::Seconds(3));
  CHECK(stillness.Note("y", at(9), at(10), gap) == absl::ZeroDuration());
  CHECK(stillness.Note("y", at(14), at(14), gap) == absl::Seconds(4));
  // An outage.
  CHECK(stillness.Note("y", at(60), at(60), gap) == absl::ZeroDuration());
}

TEST_CASE("keys say their term and their last transaction") {
  CHECK(TermOfKey(TermMarker(12)) == 12);
  CHECK(TermOfKey("terms/notes.txt") == 0);
  CHECK(LastTransactionOf("a-b/0000/000000000000001e-000000000000001f.ltx") == 31);
  CHECK(LastTransactionOf("a-1") == 0);
}

}  // namespace
}  // namespace buildml::server::failover
