// Importing from files that are held in memory.

#ifndef TESTS_CLIENT_IMPORT_FIXTURE_H_
#define TESTS_CLIENT_IMPORT_FIXTURE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/import/import.h"
#include "tests/support/testing.h"

namespace buildml::importer {

using Files = std::map<std::string, std::string>;
using Lines = std::vector<std::string>;

inline pipeline::FileReader ReaderOf(const Files& files) {
  return [files](const std::string& path) -> absl::StatusOr<std::string> {
    const auto found = files.find(path);
    if (found == files.end()) return absl::NotFoundError("no such file");
    return found->second;
  };
}

inline absl::StatusOr<Result> TryImport(const std::string& text, Files others = {}) {
  others["ci.yml"] = text;
  return Import({.file = "ci.yml",
                 .output = "out/ci.yml",
                 .repository = "acme/kernels",
                 .read = ReaderOf(others)});
}

// The result of an import that must give a valid pipeline.
class Imported {
 public:
  explicit Imported(const std::string& source, const Files& others = {}) {
    absl::StatusOr<Result> made = TryImport(source, others);
    REQUIRE(made.status().ToString() == "OK");
    result = *std::move(made);
    text = result.files.at("out/ci.yml");
    INFO(text);
    REQUIRE(result.validity.ToString() == "OK");
  }

  pipeline::Graph Graph(const pipeline::Submission& submission = {}) const {
    const auto graph = pipeline::Graph::Load("out/ci.yml", ReaderOf(result.files), submission);
    REQUIRE(graph.status().ToString() == "OK");
    return *graph;
  }

  // Each cell, as "NAME" or "NAME <- NEED NEED".
  Lines Cells() const {
    const pipeline::Graph graph = Graph();
    Lines cells;
    for (const pipeline::Cell& cell : graph.cells()) {
      cells.push_back(cell.name + (cell.needs.empty() ? "" : " <-"));
      for (const int need : cell.needs) cells.back() += " " + graph.cells()[need].name;
    }
    return cells;
  }

  // The job of a cell that reads nothing from others; nullopt if it is skipped.
  std::optional<pipeline::Job> Job(int cell, const pipeline::Submission& submission = {}) const {
    const auto job = Graph(submission).Bind(cell, {});
    REQUIRE(job.status().ToString() == "OK");
    return *job;
  }

  // The findings of one kind, as "LINE: TEXT".
  Lines Found(Finding::Kind kind) const {
    Lines lines;
    for (const Finding& finding : result.findings) {
      if (finding.kind == kind) lines.push_back(absl::StrCat(finding.line, ": ", finding.text));
    }
    return lines;
  }
  Lines Todos() const { return Found(Finding::Kind::kTodo); }

  Result result;
  std::string text;
};

// Empty if `text` holds `part`, and otherwise the text, so that a failed check shows it.
inline std::string Lacks(const std::string& text, const std::string& part) {
  return absl::StrContains(text, part) ? "" : text;
}

}  // namespace buildml::importer

#endif  // TESTS_CLIENT_IMPORT_FIXTURE_H_
