#include "server/forge/webhooks/json_fields.h"

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("fields are found by their whole path, and decoded") {
  const JsonFields fields = Ok(JsonFields::Read(
      "\xEF\xBB\xBF"
      R"({"a.b": "no", "x": {"a": {"b": "no"}}, "\u0061": {"bb": "no", "b": "\"\u00e9\n"},
          "list": [{"v": -12}, {"v": 1.5}, {"v": null}, {"v": ["no"]}, {"v": true}, "no"]})",
      {"a.b", "list[].v", "absent"}));
  CHECK(fields.All("a.b") == std::vector<std::string>{"\"é\\x0a"});
  CHECK(fields.All("list[].v") == std::vector<std::string>{"-12", "true"});
  CHECK(fields.Text("absent").empty());
}

TEST_CASE("long texts and lists are cut") {
  const nlohmann::json document = {{"text", std::string(5000, 'a')},
                                   {"list", std::vector<int>(5000, 1)}};
  const JsonFields fields = Ok(JsonFields::Read(document.dump(), {"text", "list[]"}));
  CHECK(fields.Text("text").size() == 1024);
  CHECK(fields.All("list[]").size() == 100);
}

TEST_CASE("only the text that is kept must be Unicode") {
  const std::string json = "{\"message\": \"\xff\\ud800\"}";
  CHECK(JsonFields::Read(json, {"ref"}).ok());
  CHECK_THAT(ErrorOf(JsonFields::Read(json, {"message"})), Has("is not JSON"));

  const std::string halves =
      R"({"pair": "\ud83d\uDE00\\ud800", "low": "\uDC00", "high": "\ud83d\ud83d\ude00"})";
  CHECK(Ok(JsonFields::Read(halves, {"pair"})).All("pair") == std::vector<std::string>{"😀\\ud800"});
  CHECK_THAT(ErrorOf(JsonFields::Read(halves, {"low"})), Has("is not JSON"));
  CHECK_THAT(ErrorOf(JsonFields::Read(halves, {"high"})), Has("is not JSON"));
}

TEST_CASE("what is skipped is held to the grammar that a full parser has") {
  const std::string whole =
      R"({"a": [0, -1.5e+3, 20E-1, true, false, null, {}, []], "b": {"c": "\u0041\n\\\"/"}} )";
  const auto compare = [](const std::string& json) {
    CAPTURE(json);
    REQUIRE(JsonFields::Read(json, {}).ok() == nlohmann::json::accept(json));
  };
  for (size_t at = 0; at < whole.size(); ++at) {
    compare(whole.substr(0, at));
    compare(std::string(whole).erase(at, 1));
    for (const char c : absl::string_view("{}[],:\"\\ \t\v01-+.eux")) {
      compare(std::string(whole).replace(at, 1, 1, c));
      compare(std::string(whole).insert(at + 1, 1, c));
    }
  }
}

}  // namespace
}  // namespace buildml::server
