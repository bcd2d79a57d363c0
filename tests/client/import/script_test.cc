#include "client/import/script.h"

#include "absl/strings/str_split.h"
#include "common/base/subprocess.h"
#include "common/pipeline/yaml.h"
#include "tests/client/import/fixture.h"

namespace buildml::importer {
namespace {

// `text` with the branch's name at each "@".
Term WithBranch(const std::string& text) {
  std::vector<Term> parts;
  for (const absl::string_view piece : absl::StrSplit(text, '@')) {
    if (!parts.empty()) parts.push_back(Reference({"git", "branch"}, Term::kMayBeText));
    parts.push_back(Text(piece));
  }
  return Concat(parts);
}

std::string Printed(const std::string& text, const std::string& branch) {
  Step step;
  REQUIRE(SetShellScript(WithBranch(text), step));
  REQUIRE(step.run.is_literal());
  const auto output = Run({.argv = {"bash", "-euc", step.run.text}, .env = {{"_BRANCH", branch}}});
  REQUIRE(output.ok());
  return output->out + output->err;
}

TEST_CASE("A value stays text in a script, whatever quotes are around it") {
  const std::string odd = "a'\"$(b)`c`\\d";
  CHECK(Printed("printf %s @", odd) == odd);
  CHECK(Printed("printf %s \"it's @\"", odd) == "it's " + odd);
  CHECK(Printed("printf %s '\"$x @'", odd) == "\"$x " + odd);
  CHECK(Printed("printf %s $'\\'@\\n'", odd) == "'" + odd + "\n");
  CHECK(Printed("# don't\nprintf %s \"$(printf %s '@')\"", odd) == odd);
  CHECK(Printed("cat <<END\n'@'\nEND\nprintf %s '@'", odd) == "'" + odd + "'\n" + odd);
  CHECK(Printed("cat <<'END' | cat\n$x `y` \\ @\nEND\n", odd) == "$x `y` \\ " + odd + "\n");
  CHECK(Printed("printf '[%s]' \\\n  @\n", "a b") == "[a][b]");
}

TEST_CASE("A value that is a whole line is a command") {
  CHECK(Printed("@\n", "printf %s 'a b' && printf c") == "a bc");
}

TEST_CASE("A value cannot be a part of a variable's name") {
  Step step;
  CHECK_FALSE(SetShellScript(WithBranch("echo ${TOKEN_@}"), step));
  CHECK(step.env.empty());
}

TEST_CASE("Any text is written so that YAML reads it back") {
  for (const std::string text :
       {"",        "true",         "null",  "~",       "3.10",  "a: b",
        "a #b",    "- a",          "*a",    "[a]",     "a,b",   "it's \"x\" \\",
        " a",      "a ",           "a\n",   "a\nb",    "a\n\n", "\na",
        " a\nb\n", "a\n  \n\tb\n", "a\r\n", "\x1b[0m", "é"}) {
    Node root;
    root.Set("block", Node::Scalar(text))
        .Set("in", Node().Set("flow", Node().Add(Node::Scalar(text))));
    const std::string yaml = WriteYaml(root);
    const std::string file = "test.yml";
    pipeline::Diagnostics diagnostics;
    const Value read = pipeline::ReadYaml(yaml, &file, MiB(1), diagnostics);
    INFO(yaml);
    CHECK(Get(read, "block").is_text());
    CHECK(Get(read, "block").text() == text);
    CHECK(Get(Get(read, "in"), "flow").items().at(0).text() == text);
  }
}

}  // namespace
}  // namespace buildml::importer
