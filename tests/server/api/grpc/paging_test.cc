#include "server/api/grpc/paging.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("a page's token says where it ended") {
  const Page first = Ok(Page::Parse(2, ""));
  CHECK(Ok(first.Number(-1)) == -1);
  const auto position = [](int item) { return std::to_string(item); };
  std::vector items = {9, 8, 7};
  const std::string token = first.Cut(items, position);
  CHECK(items == std::vector{9, 8});
  CHECK(Ok(Ok(Page::Parse(2, token)).Number(-1)) == 8);
  CHECK(first.Cut(items, position).empty());
}

TEST_CASE("page sizes are bounded, and made-up page tokens refused") {
  CHECK(Ok(Page::Parse(0, "")).size == 100);
  CHECK(Ok(Page::Parse(5000, "")).size == 1000);
  CHECK_THAT(ErrorOf(Page::Parse(-1, "")), Has("negative"));
  CHECK_THAT(ErrorOf(Page::Parse(1, "abcd")), Has("page token"));
  CHECK_THAT(ErrorOf(Ok(Page::Parse(1, Page::Token("name"))).Number(0)), Has("page token"));
}

TEST_CASE("a page of large items is cut short") {
  v1::Run run;
  run.set_reason(std::string(kFullMessage.count() / 2, 'r'));
  std::vector<v1::Run> runs(5, run);
  const Page page = Ok(Page::Parse(100, ""));
  CHECK_FALSE(page.Cut(runs, [](const v1::Run&) { return std::string("2"); }).empty());
  CHECK(runs.size() == 2);
}

}  // namespace
}  // namespace buildml::server
