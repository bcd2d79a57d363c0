#include "tests/common/pipeline/fixture.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::Ok;

int IndexOf(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.cells(), name, &Cell::name);
  INFO(name);
  REQUIRE((found != graph.cells().end()));
  return static_cast<int>(found - graph.cells().begin());
}

}  // namespace

FileReader ReaderOf(const Texts& files) {
  return [files](const std::string& path) -> absl::StatusOr<std::string> {
    const auto found = files.find(path);
    if (found == files.end()) return absl::NotFoundError("no such file");
    return found->second;
  };
}

Fixture::Fixture(const std::string& body)
    : submission{.git = {.commit = "c0ffee",
                         .commit_time = absl::FromUnixSeconds(1700000000),
                         .ref = "refs/heads/fix/a",
                         .branch = "fix/a",
                         .parent = "beef"},
                 .date = absl::FromUnixSeconds(1738310400)} {
  With("p.yml", body);
}

Fixture Fixture::OfJob(const std::string& keys) { return Fixture("jobs: {a: {\n" + keys + "}}"); }

Fixture& Fixture::With(const std::string& path, const std::string& body) {
  files[path] = "version: 1\n" + body;
  return *this;
}

absl::StatusOr<Graph> Fixture::Load() const {
  return Graph::Load("p.yml", ReaderOf(files), submission, limits);
}

absl::StatusOr<Names> Fixture::Validate() const {
  return pipeline::Validate("p.yml", ReaderOf(files), submission.params, limits);
}

Names Fixture::CellNames() const {
  const Graph graph = Ok(Load());
  Names names;
  for (const Cell& cell : graph.cells()) names.push_back(cell.name);
  return names;
}

Cell Fixture::CellNamed(const std::string& name) const {
  const Graph graph = Ok(Load());
  return graph.cells()[IndexOf(graph, name)];
}

Names Fixture::NeedsOf(const std::string& name) const {
  const Names all = CellNames();
  Names needs;
  for (const int cell : CellNamed(name).needs) needs.push_back(all[cell]);
  return needs;
}

absl::StatusOr<std::optional<Job>> Fixture::Bind(const std::string& name) const {
  const Graph graph = Ok(Load());
  const auto upstream = [&](int cell) -> absl::StatusOr<Upstream> {
    const auto found = ended.find(graph.cells()[cell].name);
    if (found == ended.end()) return absl::UnavailableError("it has no result");
    return found->second;
  };
  return graph.Bind(IndexOf(graph, name),
                    {.run_id = 41,
                     .run_number = 7,
                     .run_attempt = 2,
                     .upstream = upstream,
                     .hash_files = [](const Names& patterns) -> absl::StatusOr<std::string> {
                       return "hash of " + absl::StrJoin(patterns, " ");
                     }});
}

Job Fixture::JobNamed(const std::string& name) const {
  const std::optional<Job> job = Ok(Bind(name));
  REQUIRE(job.has_value());
  return job.value_or(Job());
}

std::string Fixture::Errors() const {
  const absl::Status loaded = Load().status();
  const absl::Status validated = Validate().status();
  if (!loaded.ok()) CHECK(absl::IsInvalidArgument(loaded));
  CHECK(loaded.message() == validated.message());
  return std::string(loaded.message());
}

}  // namespace buildml::pipeline
