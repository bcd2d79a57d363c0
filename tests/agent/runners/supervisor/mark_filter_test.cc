#include "agent/runners/supervisor/mark_filter.h"

#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

TEST_CASE("marks are taken out of a stream and counted, however it is cut") {
  const std::string stream = "a#mark\n#ma#mark\n##mark\nb#mar";
  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    MarkFilter filter("#mark\n");
    std::string shown;
    for (size_t at = 0; at < stream.size(); at += piece)
      shown += filter.Write(stream.substr(at, piece));
    CHECK(shown + filter.Finish() == "a#ma#b#mar");
    CHECK(filter.count() == 3);
  }
}

}  // namespace
}  // namespace buildml::agent
