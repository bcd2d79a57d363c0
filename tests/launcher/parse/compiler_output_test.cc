#include "absl/strings/str_cat.h"
#include "launcher/parse/dependencies.h"
#include "launcher/parse/driver_plan.h"
#include "launcher/parse/preprocessed.h"
#include "launcher/parse/ptx.h"
#include "tests/support/testing.h"

namespace buildml::launcher {
namespace {

TEST_CASE("a command is split as a shell would, or not at all") {
  const Environment variables = {{"BIN", "/a b"}};
  CHECK(SplitCommand(R"("$BIN/cicc" -D "A=\"x\\y\"" 'it$s' "" -I"p q" a\ b)", variables) ==
        Words{"/a b/cicc", "-D", R"(A="x\y")", "it$s", "", "-Ip q", "a b"});
  CHECK_FALSE(SplitCommand(
      GENERATE("a > b", "a; b", "a `b`", "a \"$(b)\"", "a \"$UNSET\"", "$BIN", "a *", "a \"b"),
      variables));
}

TEST_CASE("a dependency file keeps names with spaces and signs") {
  const Words files = {"a b.c", "/x/#1.h", "$.h"};
  const std::string text = RenderDependencies({"a.o"}, files, true);
  CHECK(text == "a.o: \\\n a\\ b.c \\\n /x/\\#1.h \\\n $$.h\n/x/\\#1.h:\n$$.h:\n");
  CHECK(ParseDependencies(text) == files);
  CHECK_FALSE(ParseDependencies("no rule"));
}

TEST_CASE("nvcc's plan has its variables, and temporary names that are the same each time") {
  const std::optional<DriverPlan> plan = ParseNvccPlan(
      "nvcc warning : old\n#$ BIN=/c u\n#$ EMPTY=\n"
      "#$ \"$BIN/cicc\" --stub \"tmpxft_00003b63_00000000-6_k_1.c\" -o "
      "\"/t/tmpxft_00003b63_00000000-12_k.ptx\" > /t/x_stdout 2>/t/x_stderr\n"
      "#$ rm /t/k.fatbin\n#$ gcc -DA=1 tmpxft_mine.c\n",
      {{"HOME", "/h"}});
  REQUIRE(plan);
  CHECK(plan->commands == std::vector<Words>{{"/c u/cicc", "--stub", "k_1.c", "-o", "/t/k.ptx"},
                                             {"gcc", "-DA=1", "tmpxft_mine.c"}});
  CHECK(plan->environment == Environment{{"BIN", "/c u"}, {"EMPTY", ""}, {"HOME", "/h"}});
  CHECK(plan->diagnostics == "nvcc warning : old\n");
  CHECK_FALSE(ParseNvccPlan("#$ gcc a\n#$ -- Filter Dependencies -- > k.d\n", {}));
}

TEST_CASE("a plan of gcc or clang with an error in it is none") {
  const std::string plan = "clang version 15\n (in-process)\n \"clang\" \"-cc1\" |\n as\n";
  CHECK(ParseGccPlan(plan, {})->commands == std::vector<Words>{{"clang", "-cc1"}, {"as"}});
  CHECK_FALSE(ParseGccPlan(plan + "clang: error: unknown argument\n", {}));
}

TEST_CASE("each source file of PTX gets a fixed time and its size") {
  const auto size_of = [](const std::string& file) { return std::ssize(file); };
  CHECK(StampSourceFiles("a\n\t.file\t1 \"k.cu\"\n\t.file\t2 \"b.h\", 7, 8\n\t.file\t3 \"c\"",
                         size_of) ==
        "a\n\t.file\t1 \"k.cu\", 1, 4\n\t.file\t2 \"b.h\", 7, 8\n\t.file\t3 \"c\", 1, 1");
}

Preprocessed ReadBracketed(const std::string& text) {
  return ReadPreprocessed(text,
                          [](absl::string_view name) { return absl::StrCat("[", name, "]"); });
}

TEST_CASE("only the line markers of preprocessed text are renamed") {
  const Preprocessed read = ReadBracketed(
      "# 1 \"a.c\"\n# 1 \"s.h\" 1 3 4\nchar* s = \"a.c\";\n#pragma GCC diagnostic push");
  CHECK(read.text ==
        "# 1 \"[a.c]\"\n# 1 \"[s.h]\" 1 3 4\nchar* s = \"a.c\";\n#pragma GCC diagnostic push");
  CHECK(read.system_headers == std::set<std::string>{"s.h"});
  CHECK_FALSE(read.may_use_macros);
}

TEST_CASE("what preprocessed text does not settle is noticed") {
  CHECK(ReadBracketed("#pragma unroll N\n").may_use_macros);
  CHECK(ReadBracketed(R"(asm(".incbin \"a\"");)").includes_in_assembly);
  CHECK(ReadBracketed(R"(asm(".include \"a\"");)").includes_in_assembly);
  CHECK_FALSE(ReadBracketed("set.include(1);").includes_in_assembly);
  CHECK(ReadBracketed("#pragma GCC pch_preprocess \"a.gch\"\n").uses_precompiled_header);
}

TEST_CASE("the search path has the folders that are missing too") {
  const VerboseOutput output = ReadVerboseOutput(
      "ignoring nonexistent directory \"gen\"\n#include \"...\" search starts here:\n q\n"
      "#include <...> search starts here:\n /usr/include\nEnd of search list.\na.c: warning\n");
  CHECK(output.search_path == Words{"gen", "q", "/usr/include"});
  CHECK(output.diagnostics == "a.c: warning\n");
  CHECK_FALSE(ReadVerboseOutput("Ende der Suchliste.\n").search_path);
}

}  // namespace
}  // namespace buildml::launcher
