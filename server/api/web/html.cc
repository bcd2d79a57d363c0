#include "server/api/web/html.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/http_server/route.h"

namespace buildml::server::web {

Html::Html(const std::string& text) : markup_(EscapeHtml(PrintableLines(text))) {}

Html Html::Void(const char* name, const Attributes& attributes) {
  Html html;
  html.markup_ = absl::StrCat("<", name);
  for (const auto& [key, value] : attributes) {
    absl::StrAppend(&html.markup_, " ", key, "=\"", Html(value).markup_, "\"");
  }
  html.markup_ += ">";
  return html;
}

Html Html::Element(const char* name, const Attributes& attributes, const Html& content) {
  Html html = Void(name, attributes);
  absl::StrAppend(&html.markup_, content.markup_, "</", name, ">");
  return html;
}

Html TableRow(std::initializer_list<Html> cells) {
  Html row;
  for (const Html& cell : cells) row += Tag("td", cell);
  return Tag("tr", row);
}

Html Table(std::initializer_list<const char*> headings, const Html& rows) {
  if (rows.empty()) return {};
  Html head;
  for (const char* heading : headings) head += Tag("th", heading);
  return Tag("div", "scrolls", Tag("table", Tag("thead", Tag("tr", head)) + Tag("tbody", rows)));
}

Html Section(const char* heading, const Html& content) {
  return content.empty() ? Html() : Tag("section", Tag("h2", heading) + content);
}

Html Fact(const std::string& name, const Html& content) {
  return content.empty() ? Html() : Tag("dt", name) + Tag("dd", content);
}

}  // namespace buildml::server::web
