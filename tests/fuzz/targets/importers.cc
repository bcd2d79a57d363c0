#include <string>

#include "absl/strings/match.h"
#include "client/import/import.h"
#include "common/base/status.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

// The input is also every workflow and action that it uses.
bool FuzzImport(absl::string_view input) {
  const absl::StatusOr<importer::Result> result = importer::Import(
      {.file = "ci.yml", .output = "out/ci.yml", .read = [input](const std::string&) {
         return std::string(input);
       }});
  if (!result.ok()) return false;
  BUILDML_CHECK(!absl::StrContains(result->validity.message(), "not valid YAML"));
  for (const auto& [path, text] : result->files) {
    BUILDML_CHECK(path.starts_with("out/") && path.rfind('/') == 3);
  }
  return result->validity.ok();
}

}  // namespace

Target ImportTarget() {
  return {"import",
          FuzzImport,
          {R"yaml(on:
  push: {branches: [main]}
  workflow_dispatch: {inputs: {tag: {default: v1}, up: {type: boolean}}}
concurrency: ${{ github.head_ref || github.run_id }}
jobs:
  a:
    runs-on: ${{ matrix.os }}
    container: {image: "python:3.12", options: --gpus 1 -e A=b}
    strategy: {matrix: {os: [ubuntu-22.04, macos-14], include: [{os: ubuntu-22.04, x: {y: 1}}]}}
    outputs: {m: "${{ steps.s.outputs.m }}"}
    steps:
      - {uses: actions/cache@v4, with: {path: a, key: "${{ hashFiles('a') }}"}}
      - id: s
        if: always() && matrix.x['y'] >= 1
        run: |
          echo '${{ format('{0}', inputs.tag) }}' "$(cat <<'END'
          ${{ github.ref_name }}
          END
          )"
  b:
    needs: a
    runs-on: ${{ matrix.os }}
    strategy: {matrix: "${{ fromJSON(needs.a.outputs.m) }}"}
    steps: [{uses: ./action}]
  c: {uses: ./ci.yml}
)yaml",
           R"yaml(env: {A: b}
steps:
  - {command: "echo $A $$B ${C:-d} {{matrix}}", matrix: [1, 2], key: a, artifact_paths: x}
  - wait
  - {block: Go, fields: [{text: Name, key: name}]}
  - group: G
    if: build.branch =~ /^main/ && build.env("X") != null
    steps: [{command: b, depends_on: a, plugins: [{docker#v5: {image: "debian:12"}}]}]
)yaml"}};
}

}  // namespace buildml::fuzz
