// Holds the manual and the editors' schema to what the reader takes.

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"
#include "common/pipeline/keys.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::Has;
using testing::Ok;

// The pipelines in a page. One whose first line is "# PATH" is at that path, for others to use. A
// block with `jobs` is one even if it forgot its version, unless it is a GitHub workflow.
Texts PipelinesIn(const Path& page) {
  const Names parts = absl::StrSplit(Ok(ReadFile(page)), "```yaml\n");
  Texts pipelines;
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string text = parts[i].substr(0, parts[i].find("```"));
    const std::string first = text.substr(0, text.find('\n'));
    const auto has = [&text](const char* part) { return absl::StrContains("\n" + text, part); };
    if (!has("\nversion: 1") && (!has("\njobs:") || has("runs-on:"))) continue;
    const bool named = first.starts_with("# ") && first.ends_with(".yml");
    pipelines[named ? first.substr(2) : absl::StrCat(page.string(), "-", i)] = text;
  }
  return pipelines;
}

std::vector<Path> DocsEndingIn(const std::string& extension) {
  std::vector<Path> files;
  for (const Path& path : std::filesystem::recursive_directory_iterator("docs")) {
    if (path.extension() == extension) files.push_back(path);
  }
  return files;
}

TEST_CASE("the schema has exactly the keys that are read, at every level") {
  const auto schema = nlohmann::json::parse(Ok(ReadFile("docs/pipeline.schema.json")));
  std::map<std::string, Names> in_schema;
  const auto collect = [&in_schema](const std::string& name, const nlohmann::json& definition) {
    if (!definition.contains("properties")) return;
    for (const auto& property : definition["properties"].items()) {
      in_schema[name].push_back(property.key());
    }
    CHECK((definition.at("additionalProperties") == false) == (name != kMatrixKeys.name));
  };
  collect("pipeline", schema);
  const std::string text = schema.dump();
  for (const auto& definition : schema["definitions"].items()) {
    collect(definition.key(), definition.value());
    CHECK_THAT(text, Has("\"#/definitions/" + definition.key() + "\""));
  }
  for (const KeyTable& table : kKeyTables) {
    Names keys = table.List();
    std::ranges::sort(keys);
    CHECK(in_schema[std::string(table.name)] == keys);
  }
  // No keys are declared anywhere else.
  CHECK(Names(absl::StrSplit(text, "\"properties\"")).size() - 1 == kKeyTables.size());
}

TEST_CASE("the reference names every key") {
  const std::string page = Ok(ReadFile("docs/pipelines.md"));
  for (const KeyTable& table : kKeyTables) {
    for (const std::string& key : table.List()) {
      CAPTURE(key);
      CHECK(std::ranges::any_of(Names{"`", ":", ",", "}"}, [&](const std::string& after) {
        return page.find(key + after) != std::string::npos;
      }));
    }
  }
}

TEST_CASE("every pipeline in the manual is valid") {
  std::vector<Path> pages = DocsEndingIn(".md");
  pages.emplace_back("README.md");
  size_t count = 0;
  for (const Path& page : pages) {
    const Texts pipelines = PipelinesIn(page);
    for (const auto& [path, text] : pipelines) {
      CHECK(Validate(path, ReaderOf(pipelines), {}).status() == absl::OkStatus());
    }
    count += pipelines.size();
  }
  CHECK(count >= 6);
}

TEST_CASE("every pipeline of the examples is valid") {
  const std::vector<Path> files = DocsEndingIn(".yml");
  const FileReader read = [](const std::string& path) { return ReadFile(path); };
  for (const Path& file : files) CHECK(Validate(file, read, {}).status() == absl::OkStatus());
  CHECK(files.size() >= 7);
}

}  // namespace
}  // namespace buildml::pipeline
