// Markup that text cannot break out of: a string becomes Html only by being escaped.

#ifndef SERVER_API_WEB_HTML_H_
#define SERVER_API_WEB_HTML_H_

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace buildml::server::web {

class Html {
 public:
  // Names are not escaped, so they must be literals. Values are escaped.
  using Attributes = std::vector<std::pair<const char*, std::string>>;

  Html() = default;
  Html(const std::string& text);                       // NOLINT(google-explicit-constructor)
  Html(const char* text) : Html(std::string(text)) {}  // NOLINT(google-explicit-constructor)

  static Html Element(const char* name, const Attributes& attributes, const Html& content);
  // An element with no content and no end tag, such as <meta>.
  static Html Void(const char* name, const Attributes& attributes);

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) {
    first += second;
    return first;
  }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

inline Html Tag(const char* name, const Html& content) { return Html::Element(name, {}, content); }
inline Html Tag(const char* name, const std::string& classes, const Html& content) {
  return Html::Element(name, {{"class", classes}}, content);
}
inline Html Link(const std::string& address, const Html& content) {
  return Html::Element("a", {{"href", address}}, content);
}

Html TableRow(std::initializer_list<Html> cells);
// Table and Section give nothing if `rows` or `content` is empty.
Html Table(std::initializer_list<const char*> headings, const Html& rows);
Html Section(const char* heading, const Html& content);
// One line of a <dl>.
Html Fact(const std::string& name, const Html& content);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_HTML_H_
