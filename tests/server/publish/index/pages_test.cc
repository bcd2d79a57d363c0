#include "server/publish/index/pages.h"

#include "tests/support/testing.h"

namespace buildml::server::index {
namespace {

using testing::Has;

TEST_CASE("the type of a page follows the qualities in Accept") {
  const std::string json = kSimpleJsonType;
  const std::string html = kSimpleHtmlType;
  CHECK(ChooseType("") == kHtmlType);
  CHECK(ChooseType("*/*") == kHtmlType);
  CHECK(ChooseType(json + ", " + html + "; q=0.1, text/html; q=0.01") == json);
  CHECK(ChooseType(json + ";q=0.2, " + html) == html);
  CHECK(ChooseType("*/*, " + json) == json);
  CHECK(ChooseType("Application/vnd.pypi.simple.latest+json") == json);
  CHECK(ChooseType("text/html;q=0, */*") == json);
  CHECK(ChooseType("text/*") == kHtmlType);
  CHECK(ChooseType("image/png, ;;,") == std::nullopt);
  CHECK(ChooseType("text/html;q=high") == std::nullopt);
}

TEST_CASE("what users wrote stays text in a page") {
  v1::IndexFile file;
  file.set_file_name("k-1+cu128-py3-none-any.whl");
  file.set_sha256("abc");
  file.set_requires_python(">=3.9,<4");
  file.set_yanked(true);
  file.set_yank_reason("\"><b>");
  const std::string page = ProjectHtml("k", {file}, "../");
  CHECK_THAT(page, Has(R"(href="../k-1%2Bcu128-py3-none-any.whl#sha256=abc")"));
  CHECK_THAT(page, Has(R"(data-requires-python="&gt;=3.9,&lt;4")"));
  CHECK_THAT(page, Has(R"(data-yanked="&quot;&gt;&lt;b&gt;">k-1+cu128-py3-none-any.whl</a>)"));
  CHECK_THAT(page, !Has("metadata"));
  CHECK_THAT(ProjectJson("k", {file}), Has(R"("yanked":"\"><b>")"));
  file.clear_yank_reason();
  CHECK_THAT(ProjectJson("k", {file}), Has(R"("yanked":true)"));
  CHECK_THAT(RootJson({"k"}), Has(R"("projects":[{"name":"k"}])"));
}

}  // namespace
}  // namespace buildml::server::index
