#include "server/rpc/paging.h"
#include "server/rpc/tokens.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

TEST_CASE("each token opens its own services") {
  const TempDir folder = Ok(TempDir::Create());
  PutFile(folder.path() / "admin.token", "the-token-of-the-admin\r\n");
  PutFile(folder.path() / "agent.token", "the-token-of-the-agents");
  const Tokens tokens = Ok(Tokens::Open(folder.path()));
  const auto who_may = [&tokens](const char* method) {
    return std::pair(tokens.Authorize("Bearer the-token-of-the-admin", method).ok(),
                     tokens.Authorize("bearer the-token-of-the-agents", method).ok());
  };
  CHECK(who_may("/buildml.v1.RunService/SubmitRun") == std::pair(true, false));
  CHECK(who_may("/buildml.v1.LaterService/Call") == std::pair(true, false));
  CHECK(who_may("/buildml.v1.AgentService/Attach") == std::pair(false, true));
  CHECK(who_may("/buildml.v1.BlobService/StatBlob") == std::pair(true, true));
  for (const char* header : {"", "Bearer ", "Bearer the-token-of-the", "the-token-of-the-admin"}) {
    CHECK(absl::IsUnauthenticated(tokens.Authorize(header, "/grpc.health.v1.Health/Check")));
  }
}

TEST_CASE("a token that protects nothing is refused") {
  const TempDir folder = Ok(TempDir::Create());
  PutFile(folder.path() / "admin.token", "short\n");
  CHECK_THAT(ErrorOf(Tokens::Open(folder.path())), Has("admin.token holds fewer than 16"));
  PutFile(folder.path() / "admin.token", "one-token-for-both-roles");
  PutFile(folder.path() / "agent.token", "one-token-for-both-roles");
  CHECK_THAT(ErrorOf(Tokens::Open(folder.path())), Has("are the same"));
}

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

}  // namespace
}  // namespace buildml::server
