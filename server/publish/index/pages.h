// The pages of the simple repository API. No I/O.

#ifndef SERVER_PUBLISH_INDEX_PAGES_H_
#define SERVER_PUBLISH_INDEX_PAGES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "buildml/v1/indexes.pb.h"

namespace buildml::server::index {

inline constexpr char kHtmlType[] = "text/html";
inline constexpr char kSimpleHtmlType[] = "application/vnd.pypi.simple.v1+html";
inline constexpr char kSimpleJsonType[] = "application/vnd.pypi.simple.v1+json";

// The suffix that turns a wheel's address into that of its METADATA.
inline constexpr char kMetadataSuffix[] = ".metadata";

// The one of the three content types above that an Accept header prefers. Nothing if it accepts
// none.
std::optional<std::string> ChooseType(absl::string_view accept);

std::string RootHtml(const std::vector<std::string>& projects);
std::string RootJson(const std::vector<std::string>& projects);

// The HTML page of a project's files. Links are relative to the page, and start with `folder`. A
// digest that is empty is left out.
std::string ProjectHtml(const std::string& project, const std::vector<v1::IndexFile>& files,
                        absl::string_view folder = "");
std::string ProjectJson(const std::string& project, const std::vector<v1::IndexFile>& files);

}  // namespace buildml::server::index

#endif  // SERVER_PUBLISH_INDEX_PAGES_H_
