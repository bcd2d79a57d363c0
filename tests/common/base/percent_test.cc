#include "common/base/percent.h"

#include <string>

#include "tests/support/testing.h"

namespace buildml {
namespace {

TEST_CASE("only unreserved characters go unencoded, and the slashes of a path") {
  CHECK(PercentEncode("aZ9-._~") == "aZ9-._~");
  CHECK(PercentEncode("a/b c+%&=é") == "a%2Fb%20c%2B%25%26%3D%C3%A9");
  CHECK(PercentEncodePath("/a b/1+cu12?#") == "/a%20b/1%2Bcu12%3F%23");
}

TEST_CASE("decoding undoes encoding once, for every byte but zero") {
  std::string bytes;
  for (int byte = 1; byte < 256; ++byte) bytes += static_cast<char>(byte);
  CHECK(PercentDecode(PercentEncode(bytes)).value_or("") == bytes);
  CHECK(FormDecode(PercentEncodePath(bytes)).value_or("") == bytes);
  CHECK(PercentDecode("%2f%2F%2541").value_or("") == "//%41");
}

TEST_CASE("a plus is a space only in a form") {
  CHECK(PercentDecode("a+b%2B").value_or("") == "a+b+");
  CHECK(FormDecode("a+b%2B").value_or("") == "a b+");
}

TEST_CASE("a malformed escape, or one for a zero byte, is refused") {
  for (const char* text : {"%", "a%4", "%4g", "%g4", "%+1", "%%41", "a%00b"}) {
    CAPTURE(text);
    CHECK_FALSE(PercentDecode(text).has_value());
    CHECK_FALSE(FormDecode(text).has_value());
  }
}

}  // namespace
}  // namespace buildml
