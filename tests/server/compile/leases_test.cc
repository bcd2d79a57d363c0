#include "server/compile/leases.h"

#include <map>

#include "tests/support/testing.h"

namespace buildml::server::compile {
namespace {

struct LeaseRig {
  // `who` is one letter, which is added to `granted` when it gets the lease.
  absl::Status Take(char who, const std::string& scope, bool wait = true,
                    const std::string& repository = "repo") {
    const LeaseRequest request = {std::string(1, who), repository, scope, "key", wait};
    const auto handle = leases.Take(request, [this, who] { granted += who; });
    if (handle.ok()) handles[who] = *handle;
    return handle.status();
  }

  Leases leases;
  std::string granted;
  std::map<char, Leases::Handle> handles;
};

TEST_CASE_METHOD(LeaseRig, "waiters get a lease in order, and one that leaves is passed over") {
  for (const char who : {'a', 'b', 'c', 'd'}) testing::Ok(Take(who, "topic"));
  CHECK(absl::IsAlreadyExists(Take('e', "topic", /*wait=*/false)));
  handles.erase('b');
  CHECK(granted == "a");
  handles.erase('a');
  CHECK(granted == "ac");
  CHECK(leases.Stats().waiting == 1);
  handles.erase('c');
  CHECK(granted == "acd");
  handles.clear();
  CHECK(leases.Stats().held == 0);
}

TEST_CASE_METHOD(LeaseRig, "a request waits only for its own scope and for protected") {
  testing::Ok(Take('a', "fork:1"));
  testing::Ok(Take('b', "topic"));
  testing::Ok(Take('c', "protected"));
  testing::Ok(Take('d', "protected", true, "other"));
  CHECK(granted == "abcd");
  testing::Ok(Take('e', "topic"));
  testing::Ok(Take('f', "third"));
  testing::Ok(Take('g', "protected"));
  handles.erase('c');
  CHECK(granted == "abcdfg");
  handles.erase('b');
  CHECK(granted == "abcdfg");
  handles.erase('g');
  CHECK(granted == "abcdfge");
}

TEST_CASE_METHOD(LeaseRig, "an attempt's leases are bounded, and another's are not affected") {
  std::vector<Leases::Handle> held(kMostLeasesOfAttempt);
  for (Leases::Handle& handle : held) {
    handle = testing::Ok(leases.Take({"a", "repo", "topic", "key", true}, [] {}));
  }
  CHECK(absl::IsResourceExhausted(Take('a', "topic")));
  CHECK(Take('b', "topic").ok());
  held.pop_back();
  CHECK(Take('a', "topic").ok());
}

}  // namespace
}  // namespace buildml::server::compile
