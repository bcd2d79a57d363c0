#include "common/wheel/layout.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/paths.h"
#include "common/base/text.h"
#include "common/wheel/pattern.h"

namespace buildml::wheel {
namespace {

// Linux's NAME_MAX, and its PATH_MAX less room for the environment's own folder.
constexpr size_t kLongestPathPart = 255;
constexpr size_t kLongestPath = 3800;

const Pattern kVisibleText(R"([\pL\pM\pN\pP\pS\p{Zs}\t]*)");
const Pattern kInterpreter(
    R"((?i)(python[w3]?|pythonw?3\.\d+t?|pypy[23]?|graalpy)(\.py)?(\.exe)?)");
const Pattern kInstallerFileAsFolder(
    R"([^/]*\.dist-info/(INSTALLER|REQUESTED|entry_points\.txt|(direct_url|uv_\w+)\.json)/.*)");
const Pattern kObjectReference(R"([\pL\pN_.]+\s*(:\s*[\pL\pN_.]+\s*)?(\[.*\])?)");
const Pattern kScriptReference(
    R"([\pL\pN_]+(\.[\pL\pN_]+)*:[\pL\pN_]+(\.[\pL\pN_]+)*\s*(\[\s*[\w-]+(,\s*\w+)*\s*\])?)");

bool IsVisible(absl::string_view text) {
  return std::all_of(text.begin(), text.end(), absl::ascii_isprint) || kVisibleText.Matches(text);
}

// The functions named ...Problem give what is wrong as words that follow the name, or nothing.
absl::string_view ScriptNameProblem(absl::string_view name) {
  return kInterpreter.Matches(name) ? "would replace the Python interpreter" : "";
}

absl::string_view DataPathProblem(absl::string_view path, bool is_folder) {
  const std::vector<absl::string_view> parts = absl::StrSplit(path, '/');
  if (!absl::EndsWith(parts[0], ".data") || (is_folder && parts.size() == 1)) return "";
  constexpr absl::string_view kSchemes[] = {"purelib", "platlib", "headers", "scripts", "data"};
  if (parts.size() < (is_folder ? 2U : 3U) || std::ranges::count(kSchemes, parts[1]) == 0) {
    return "is not under purelib, platlib, headers, scripts or data in its .data folder";
  }
  if (parts[1] == "scripts" && parts.size() > (is_folder ? 2U : 3U)) {
    return "makes a folder among the scripts";
  }
  const bool is_script =
      parts[1] == "scripts" || (parts.size() == 4 && parts[1] == "data" && parts[2] == "bin");
  return is_script ? ScriptNameProblem(parts.back()) : "";
}

absl::string_view PathProblem(const ZipEntry& entry) {
  const absl::string_view path = absl::StripSuffix(entry.name, "/");
  if (!IsContainedPath(path) || path.find_first_of("\\\t") != absl::string_view::npos ||
      !IsVisible(path)) {
    return "is not a plain path inside the wheel";
  }
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part.size() > kLongestPathPart || path.size() > kLongestPath) return "is too long a path";
  }
  if (entry.is_folder() && entry.size > 0) return "is a folder, and yet has content";
  if (absl::EndsWith(entry.name, ".dist-info") && !absl::StrContains(path, '/')) {
    return "is a file that pip takes for a second .dist-info folder";
  }
  if (kInstallerFileAsFolder.Matches(entry.name))
    return "makes a folder where installers need a file";
  return DataPathProblem(path, entry.is_folder());
}

// Where the entry `name` is installed. Files under NAME.data/purelib and platlib go beside those at
// the top of the wheel.
absl::string_view InstalledPath(absl::string_view name) {
  absl::string_view rest = name.substr(std::min(name.find('/'), name.size()));
  const bool is_moved =
      absl::EndsWith(name.substr(0, name.size() - rest.size()), ".data") &&
      (absl::ConsumePrefix(&rest, "/purelib/") || absl::ConsumePrefix(&rest, "/platlib/"));
  return is_moved ? rest : name;
}

// What is wrong with a `line` of entry_points.txt, which should be NAME = OBJECT; empty if nothing
// is.
absl::string_view EntryPointProblem(absl::string_view group, absl::string_view line) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(line, absl::MaxSplits('=', 1));
  const absl::string_view name = absl::StripAsciiWhitespace(sides.first);
  const absl::string_view object = absl::StripAsciiWhitespace(sides.second);
  if (group.empty() || name.empty() || name[0] == '[' || !kObjectReference.Matches(object)) {
    return "is not a [GROUP], or NAME = MODULE:OBJECT under one";
  }
  if (group != "console_scripts" && group != "gui_scripts") return "";
  if (!kScriptReference.Matches(object)) return "is not NAME = MODULE:FUNCTION";
  if (name == "." || name == ".." || name.size() > kLongestPathPart ||
      name.find_first_of("/\\[]#;") != absl::string_view::npos) {
    return "does not give the script a plain file name";
  }
  return ScriptNameProblem(name);
}

}  // namespace

void CheckPaths(const std::vector<ZipEntry>& entries, const ProblemSink& problem) {
  std::vector<absl::string_view> installed;
  installed.reserve(entries.size());
  for (const ZipEntry& entry : entries) {
    if (const absl::string_view words = PathProblem(entry); !words.empty()) {
      problem(absl::StrCat(Quote(entry.name), " ", words));
    }
    installed.push_back(InstalledPath(entry.name));
  }
  std::sort(installed.begin(), installed.end());
  for (const absl::string_view path : installed) {
    const std::string folder = absl::StrCat(path, "/");
    const auto next = std::lower_bound(installed.begin(), installed.end(), folder);
    if (next != installed.end() && absl::StartsWith(*next, folder)) {
      problem(Quote(path) + " is both a file and a folder");
    }
  }
}

void CheckEntryPoints(absl::string_view text, const ProblemSink& problem) {
  absl::string_view group;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripSuffix(line, "\r");
    absl::string_view words = IsVisible(line) ? "" : "is not printable UTF-8";
    line = absl::StripAsciiWhitespace(line);
    if (absl::StartsWith(line, "[") && absl::EndsWith(line, "]") &&
        line.find_first_of("[]#;", 1) == line.size() - 1) {
      group = line.substr(1, line.size() - 2);
      group = absl::StripAsciiWhitespace(group);
    } else if (words.empty() && !line.empty() && line[0] != '#') {
      words = EntryPointProblem(group, line);
    }
    if (!words.empty()) problem(absl::StrCat("entry_points.txt: ", Quote(line), " ", words));
  }
}

}  // namespace buildml::wheel
