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

// Ends the address of a wheel's METADATA.
inline constexpr char kMetadataSuffix[] = ".metadata";

// Whichever of the three types an Accept header likes best; nothing if it takes none.
std::optional<std::string> ChooseType(absl::string_view accept);

std::string RootHtml(const std::vector<std::string>& projects);
std::string RootJson(const std::vector<std::string>& projects);

// Links are relative to the page, and start with `folder`. A digest that is empty is left out.
std::string ProjectHtml(const std::string& project, const std::vector<v1::IndexFile>& files,
                        absl::string_view folder = "");
std::string ProjectJson(const std::string& project, const std::vector<v1::IndexFile>& files);

}  // namespace buildml::server::index

#endif  // SERVER_PUBLISH_INDEX_PAGES_H_
