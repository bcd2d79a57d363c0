#include "server/compile/address.h"

#include "tests/support/testing.h"

namespace buildml::server::compile {
namespace {

TEST_CASE("an address splits at its last tool, so a repository may be named like one") {
  const Address address = testing::Ok(Address::Parse("mozilla/sccache/ccache/ab/cd"));
  CHECK(address.repository == "mozilla/sccache");
  CHECK(address.name == "ccache/ab/cd");
  CHECK(address.CheckIsEntry().ok());
  CHECK(testing::Ok(Address::Parse("bazel/sccache/")).repository == "bazel");
  for (const char* text : {"", "ccache/ab", "/ccache/ab", "repo/units/ab", "../ccache/ab"}) {
    CAPTURE(text);
    CHECK(absl::IsNotFound(Address::Parse(text).status()));
  }
  for (const char* name : {"ccache", "ccache/", "ccache/../units/a", "ccache/a b", "bazel/ac/a"}) {
    CAPTURE(name);
    CHECK_FALSE(Address{"repo", name}.CheckIsEntry().ok());
  }
}

TEST_CASE("an agent names only units and Bazel's entries") {
  const std::string key(64, 'a');
  for (const char* kind : {"units/", "bazel/ac/", "bazel/cas/"})
    CHECK(CheckRpcName(kind + key).ok());
  for (const char* kind : {"", "profiles/", "ccache/", "units/a"}) {
    CHECK_FALSE(CheckRpcName(kind + key).ok());
  }
}

}  // namespace
}  // namespace buildml::server::compile
