#include "server/plan/bake/bake.h"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/work_budget.h"
#include "server/plan/bake/buildx.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A buildx that deploy/install-deps fetches. Empty if it has not.
std::string Fetched(const std::string& path) {
  std::string cache = Variable("XDG_CACHE_HOME");
  if (cache.empty()) cache = Variable("HOME") + "/.cache";
  return FindBuildx(cache + "/buildml/" + path).value_or("");
}

// 0.13, from Debian.
std::string OldBuildx() { return Fetched("docker/usr/bin/docker-buildx"); }
// 0.34, from conda-forge.
std::string NewBuildx() { return Fetched("buildx/bin/docker-buildx"); }
std::string Buildx() { return FindBuildx("").value_or(OldBuildx()); }

bool LacksBuildx(const std::string& buildx = Buildx()) {
  if (!buildx.empty()) return false;
  if (!Variable("CI").empty()) FAIL("needs docker-buildx");
  WARN("skipped: needs docker-buildx");
  return true;
}

pipeline::FileReader Holding(const std::string& path, const std::string& text) {
  return [=](const std::string& asked) -> absl::StatusOr<std::string> {
    if (asked == path) return text;
    return absl::NotFoundError("no such file");
  };
}

absl::StatusOr<Evaluation> Evaluate(const std::string& hcl, pipeline::Job job = {},
                                    const std::string& buildx = Buildx(),
                                    const std::string& path = "ci/bake.hcl") {
  pipeline::Bake bake = job.bake.value_or(pipeline::Bake());
  bake.files = {path};
  job.bake = bake;
  return EvaluateBake(job, Holding(path, hcl), buildx);
}

std::string Default(const std::string& body) { return "target \"default\" {\n" + body + "\n}\n"; }

Json DefinitionOf(const EvaluatedTarget& evaluated) {
  return Json::parse(evaluated.target.definition());
}

TEST_CASE("outputs and caches become typed fields") {
  if (LacksBuildx()) return;
  const Evaluation evaluation = Ok(Evaluate(R"(
group "default" { targets = ["app", "digest", "wheel"] }
target "app" {
  contexts = { base = "target:base" }
  tags = ["r.example/app:1", "app"]
  platforms = ["linux/arm64,linux/amd64"]
  attest = ["type=provenance,disabled=true"]
  cache-from = ["cache:1", "type=local,src=c"]
  cache-to = ["type=inline", "type=registry,ref=cache:2,mode=max"]
}
target "base" { tags = ["r.example/app:1"] }
target "digest" { output = ["type=image,name=r.example/d,push=true,push-by-digest=true,compression=zstd"] }
target "wheel" {
  tags = ["r.example/app:1"]
  output = ["./dist/", "type=tar,dest=new/folder/all.tar"]
})"));
  REQUIRE(evaluation.targets.size() == 4);
  const EvaluatedTarget& app = evaluation.targets[0];
  CHECK(app.tags == Names{"r.example/app:1", "docker.io/library/app:latest"});
  CHECK(app.target.repository() == "r.example/app");
  CHECK(app.platforms == Names{"linux/amd64", "linux/arm64"});
  REQUIRE(app.target.cache_imports_size() == 1);
  CHECK(app.target.cache_imports(0).reference() == "docker.io/library/cache:1");
  REQUIRE(app.target.cache_exports_size() == 2);
  CHECK(app.target.cache_exports(1).attributes().at("ref") == "docker.io/library/cache:2");
  CHECK(DefinitionOf(app) == Json::parse(R"({"attest": ["type=provenance,disabled=true"],
      "context": ".", "contexts": {"base": "target:base"}, "dockerfile": "Dockerfile",
      "platforms": ["linux/amd64", "linux/arm64"]})"));
  CHECK_THAT(absl::StrJoin(evaluation.warnings, "\n"), Has(R"(type "local" is left out)"));

  CHECK(evaluation.targets[1].target.name() == "base");
  CHECK(evaluation.targets[1].target.repository().empty());
  const EvaluatedTarget& digest = evaluation.targets[2];
  CHECK(digest.tags.empty());
  CHECK(digest.target.repository() == "r.example/d");
  CHECK(digest.target.image_attributes().at("compression") == "zstd");
  const v1::BakeTarget& wheel = evaluation.targets[3].target;
  CHECK(wheel.repository().empty());
  REQUIRE(wheel.file_outputs_size() == 2);
  CHECK(wheel.file_outputs(0).attributes().at("dest") == "dist");
}

TEST_CASE("variables reach the files as they are, and do not steer buildx") {
  if (LacksBuildx()) return;
  const std::string text = "$${a} ${b} %{c} \"d\"\\\n\t";
  const pipeline::Job job{
      .env = {{"A", "env"}, {"ON", "true"}, {"GOMEMLIMIT", text}, {"DOCKER_HOST", "wrong"}},
      .bake = pipeline::Bake{.vars = {{"A", text}, {"BUILDKIT_X", "x"}, {"TYPO", ""}}}};
  const Evaluation evaluation = Ok(Evaluate(R"(
variable "A" {}
variable "ON" { default = false }
variable "GOMEMLIMIT" {}
variable "BUILDKIT_X" { default = "" }
variable "HOME" { default = "unset" }
)" + Default("args = { a = A, on = ON == true, go = GOMEMLIMIT, x = BUILDKIT_X, home = HOME }"),
                                            job));
  CHECK(DefinitionOf(evaluation.targets.at(0))["args"] ==
        Json({{"a", text}, {"on", "true"}, {"go", text}, {"x", "x"}, {"home", "unset"}}));
  CHECK(evaluation.warnings == Names{R"(bake.vars: no bake file declares "TYPO")"});
}

TEST_CASE("a variable keeps its type, whatever its name and however it is declared") {
  const std::string buildx = GENERATE(OldBuildx(), NewBuildx());
  if (LacksBuildx(buildx)) return;
  const pipeline::Job job{
      .env = {{"LD_PRELOAD", "true"}},
      .bake = pipeline::Bake{.vars = {{"DEBUG", "true"}, {"GO_JOBS", "4"}, {"TZ", "false"}}}};
  const Evaluation evaluation = Ok(Evaluate(R"(
variable "DEBUG" { default = false }
/* A remark. */ variable GO_JOBS {
  default = 1
}
variable "LD_PRELOAD" { default = false }
variable "DOCKER_CONFIG" { default = "own" }
variable "TZ" {}
TZ = true
target "default" {
args = {
DEBUG = DEBUG == true
jobs = "${GO_JOBS == 4 ? "}" : "wrong"}"
rest = LD_PRELOAD == true && TZ == false && DOCKER_CONFIG == "own"
text = <<-END
variable "DEBUG" {
END
}
})",
                                            job, buildx));
  CHECK(DefinitionOf(evaluation.targets.at(0))["args"] ==
        Json({{"DEBUG", "true"},
              {"jobs", "}"},
              {"rest", "true"},
              {"text", "variable \"DEBUG\" {\n"}}));
  CHECK(evaluation.aliased_variables == Names{"DEBUG", "GO_JOBS", "LD_PRELOAD", "TZ"});

  const std::string json = R"({"variable": {"DEBUG": {"default": false}},
      "target": {"default": {"args": {"DEBUG": "${DEBUG == true}"}}}})";
  CHECK(DefinitionOf(Ok(Evaluate(json, job, buildx, "a.json")).targets.at(0))["args"] ==
        Json({{"DEBUG", "true"}}));
  CHECK_THAT(ErrorOf(Evaluate("variable \"TZ\" { default = 1 }\n" + Default(""), job, buildx)),
             Has("TZ") && !Has("ALIAS"));
}

TEST_CASE("the CPU time of buildx counts towards the budget, and it is stopped with it") {
  if (LacksBuildx()) return;
  const std::string slow = R"(
    L = split("", format("%0999d", 0))
    target "default" { args = { N = length([for a in L : [for b in L : [for c in L : c][0]][0]]) } })";
  WorkBudget budget({.limit = absl::Milliseconds(40), .task = "planning"});
  CHECK_THAT(ErrorOf(budget.Run([] { return false; }, [&] { return Evaluate(slow); })),
             Has("evaluating bake files: planning took over 290ms of CPU time"));
}

TEST_CASE("a variable with a declared type is parsed and validated by buildx") {
  if (LacksBuildx(NewBuildx())) return;
  const auto evaluate = [](const std::string& name, const std::string& value) {
    return Evaluate(R"(
variable "DOCKER_TAGS" {
  type = list(string)
  validation {
    condition = length(DOCKER_TAGS) == 2
    error_message = "give two tags"
  }
}
)" + Default("tags = DOCKER_TAGS"),
                    {.bake = pipeline::Bake{.vars = {{name, value}}}}, NewBuildx());
  };
  const Names tags = {"r.test/a:1", "r.test/a:2"};
  CHECK(Ok(evaluate("DOCKER_TAGS", "r.test/a:1,r.test/a:2")).targets.at(0).tags == tags);
  CHECK(Ok(evaluate("DOCKER_TAGS_JSON", Json(tags).dump())).targets.at(0).tags == tags);
  CHECK_THAT(ErrorOf(evaluate("DOCKER_TAGS", "r.test/a:1")), Has("give two tags"));
}

TEST_CASE("an output that buildx keeps on its host writes no registry") {
  const std::string buildx = GENERATE(OldBuildx(), NewBuildx());
  if (LacksBuildx(buildx)) return;
  for (const std::string output : {"type=docker", "type=image", "type=registry,push=false",
                                   "type=docker,dest=a.tar", "type=cacheonly", "."}) {
    CAPTURE(output);
    const std::string hcl = Default("tags = [\"r.test/a:1\"]\noutput = [\"" + output + "\"]");
    const EvaluatedTarget evaluated = Ok(Evaluate(hcl, {}, buildx)).targets.at(0);
    CHECK(evaluated.tags.empty());
    CHECK(evaluated.target.repository().empty());
  }
}

TEST_CASE("a check or a policy is carried out, or refused by a buildx that would ignore it") {
  if (LacksBuildx(OldBuildx()) || LacksBuildx(NewBuildx())) return;
  const std::string hcl = R"(
target "_check" { call = "check" }
target "lint" {
  inherits = ["_check", "default"]
  cache-to = ["r.test/cache:1"]
}
)" + Default("target = \"app\"\ntags = [\"r.test/a:1\"]");
  const pipeline::Job lint{.bake = pipeline::Bake{.targets = {"lint"}}};
  const EvaluatedTarget check = Ok(Evaluate(hcl, lint, NewBuildx())).targets.at(0);
  CHECK(DefinitionOf(check)["call"] == "check");
  CHECK(check.target.repository().empty());
  CHECK(check.target.cache_exports().empty());
  CHECK_THAT(ErrorOf(Evaluate(hcl, lint, OldBuildx())), Has(R"(too old for "call")"));
  CHECK(DefinitionOf(Ok(Evaluate(hcl, {}, OldBuildx())).targets.at(0))["target"] == "app");

  const std::string policy = Default(R"(policy = [{ filename = "a,b.rego" }])");
  CHECK(DefinitionOf(Ok(Evaluate(policy, {}, NewBuildx())).targets.at(0))["policy"] ==
        Json(Names{R"("filename=a,b.rego",reset=false,disabled=false,strict=true)"}));
  CHECK_THAT(ErrorOf(Evaluate(policy, {}, OldBuildx())), Has(R"(too old for "policy")"));
  CHECK_THAT(ErrorOf(Evaluate(Default(R"(policy = ["filename=../a"])"), {}, NewBuildx())),
             Has("outside the workspace"));
}

TEST_CASE("secrets come from the job's, or from the workspace") {
  if (LacksBuildx()) return;
  const Evaluation evaluation = Ok(Evaluate(
      Default(
          R"(secret = ["id=a,env=A", "id=b,src=/run/none/b", "id=c,src=./c", "id=F", "id=e,env=E"])"),
      {.secrets = {{"A", ""}, {"B", "/run/none/b"}, {"F", "f"}}}));
  CHECK(DefinitionOf(evaluation.targets.at(0))["secret"] ==
        Json(Names{"id=a,env=A", "id=b,src=/run/none/b", "id=c,src=c", "id=F,src=f"}));
  CHECK_THAT(evaluation.warnings.at(0), Has(R"("E" is not among)"));
}

TEST_CASE("what cannot be built safely is refused with the reason") {
  if (LacksBuildx()) return;
  for (const auto& [body, reason] :
       Cases{{"tags = ", "ci/bake.hcl:2"},
             {R"(tags = ["a:fix/b"])", "git.branch_slug"},
             {R"(output = ["type=registry"])", "nowhere to go"},
             {R"(output = ["../out"])", "outside the workspace"},
             {R"(context = "https://127.0.0.1/a.git")", "checkouts"},
             {R"(context = "a/../..")", "outside the workspace"},
             {R"(dockerfile = "/none/Dockerfile")", "outside the workspace"},
             {R"(contexts = { a = "oci-layout://a" })", "oci-layout"},
             {R"(contexts = { a = "../a" })", "outside the workspace"},
             {R"(ssh = ["default"])", R"("ssh" is refused)"},
             {R"(secret = ["id=a,src=/none/a"])", "outside the workspace"}}) {
    CAPTURE(body);
    CHECK_THAT(ErrorOf(Evaluate(Default(body))), Has(reason));
  }
  CHECK_THAT(
      ErrorOf(Evaluate(Default("name = n\nmatrix = { n = [\"a\", \"b\"] }\ntags = [\"t\"]"))),
      Has("would both write the tag"));
}

TEST_CASE("evaluating touches no file that an output names") {
  if (LacksBuildx()) return;
  const TempDir folder = Ok(TempDir::Create());
  const Path file = folder.path() / "precious";
  testing::PutFile(file, "content");
  CHECK_THAT(ErrorOf(Evaluate(Default("output = [\"type=tar,dest=" + file.string() + "\"]"))),
             Has("outside the workspace"));
  CHECK(Ok(ReadFile(file)) == "content");
}

TEST_CASE("what only a newer buildx prints is understood, or refused") {
  const TempDir folder = Ok(TempDir::Create());
  const auto evaluate = [&](const std::string& members) {
    testing::PutFile(folder.path() / "buildx",
                     "#!/bin/sh\necho '{\"target\": {\"default\": {" + members + "}}}'\n", 0755);
    return EvaluateBake({.bake = pipeline::Bake{.files = {"a.hcl"}}}, Holding("a.hcl", ""),
                        folder.path() / "buildx");
  };
  const EvaluatedTarget target = Ok(evaluate(R"("args": {"BUILDML_PROBE": "$${", "a": "$$${b}"},
      "output": [{"type": "image", "push": "true", "name": "a/b:1,a/b:2"}])"))
                                     .targets.at(0);
  CHECK(DefinitionOf(target)["args"] == Json({{"a", "$${b}"}}));
  CHECK(target.tags == Names{"docker.io/a/b:1", "docker.io/a/b:2"});
  CHECK_THAT(Ok(evaluate(R"("resources": {"memory": "2g"})")).warnings.at(0), Has("runs_on"));
  CHECK_THAT(ErrorOf(evaluate(R"("network": "host")")), Has(R"("host" is refused)"));
  CHECK_THAT(ErrorOf(evaluate(R"("entitlements": ["device"])")), Has("sandbox"));
  CHECK_THAT(ErrorOf(evaluate(R"("output": ["type=tar,dest=."])")), Has("no name for one"));
  CHECK_THAT(ErrorOf(evaluate(R"("novel": true)")), Has("know it to be safe"));
  CHECK_THAT(ErrorOf(evaluate("]")), Has("something other than"));
  CHECK_THAT(ErrorOf(FindBuildx(folder.path() / "none")), Has("needs buildx"));
}

TEST_CASE("a plain Dockerfile needs no buildx") {
  const pipeline::Job job{.secrets = {{"A", ""}, {"B", "/run/b"}},
                          .bake = pipeline::Bake{.vars = {{"V", "1"}},
                                                 .dockerfile = "docker/File",
                                                 .context = "src",
                                                 .stage = "wheel",
                                                 .repository = "r.example/a",
                                                 .output = "a,b"}};
  const EvaluatedTarget image = Ok(EvaluateBake(job, nullptr, "/none")).targets.at(0);
  CHECK(image.target.name() == "image");
  CHECK(image.target.repository() == "r.example/a");
  CHECK(image.tags.empty());
  CHECK(image.target.file_outputs(0).attributes().at("dest") == "a,b");
  CHECK(DefinitionOf(image) == Json::parse(R"({"args": {"V": "1"}, "context": "src",
      "dockerfile": "../docker/File", "secret": ["id=A,env=A", "id=B,src=/run/b"],
      "target": "wheel"})"));
}

// The new definition. An image is pinned by a "!" after its name.
absl::StatusOr<Json> Pin(const std::string& dockerfile, const std::string& members = "") {
  v1::BakeTarget target;
  target.set_definition("{" + members + "}");
  absl::Status status = PinBaseImages(target, Holding("Dockerfile", dockerfile),
                                      [](const std::string& name) { return name + "!"; });
  if (!status.ok()) return status;
  return Json::parse(target.definition());
}

std::string Pinned(const std::string& dockerfile, const std::string& members = "") {
  const Json contexts = Ok(Pin(dockerfile, members)).value("contexts", Json::object());
  Names names;
  for (const auto& [name, source] : contexts.items()) {
    if (source.get<std::string>().ends_with('!')) names.push_back(name);
  }
  return absl::StrJoin(names, " ");
}

TEST_CASE("base images are found however the Dockerfile spells them") {
  for (const auto& [dockerfile, images] : Cases{
           {"FROM scratch", ""},
           {"FROM docker.io/library/a:latest\nCOPY --from=docker.io/u/b:1 . .", "a u/b:1"},
           {"\xEF\xBB\xBF# note\r\nfrom --platform=$BUILDPLATFORM \\ \r\n# no\r\n\r\n a as B", "a"},
           {"# escape=`\nFROM `\n a\nRUN c:\\\nCOPY --from=b . .", "a b"},
           {"FROM a\nRUN <<-'E' cat <<F\n\tFROM x\n\tE\nFROM y\nF\nCOPY --from=b . .", "a b"},
           {"FROM a\nRUN echo '<<E' --from=x\nRUN --mount=type=bind,from=b,target=/b c", "a b"},
           {"FROM x AS unused\nFROM a\nFROM b AS B1\nFROM b1\nCOPY --from=1 . .", "a b"},
           {"FROM a AS s\nONBUILD COPY --from=b . .\nFROM s", "a b"},
           {"FROM a\nCOPY --from=buildml-inputs . .", "a"},
           {"ARG V=1.2.3 N=\"a\"\nARG T=${V%.*}\nFROM $N:${T}-${U:-u}${V:+v}${U+w}", "a:1.2-uv"},
           {"ARG V=1.2.3\nFROM a:${V//./}-${V##*.}", "a:123-3"},
           {"FROM a AS on-amd64\nFROM b AS on-arm64\nFROM on-$TARGETARCH", "a b"}}) {
    CAPTURE(dockerfile);
    CHECK(Pinned(dockerfile) == images);
  }
}

TEST_CASE("a target's settings choose the base images") {
  CHECK(Pinned("ARG A=x\nFROM $A$B", R"("args": {"A": "a", "B": "undeclared"})") == "a");
  CHECK(Pinned("FROM a AS s\nFROM x", R"("target": "s")") == "a");
  CHECK(Pinned("FROM a:$TARGETARCH", R"("platforms": ["linux/amd64", "linux/arm64/v8"])") ==
        "a:amd64 a:arm64");
  CHECK(Ok(Pin("FROM x AS s\nFROM s\nCOPY --from=y:latest . .\nCOPY --from=z . .",
               R"("contexts": {"s": "docker-image://a", "y": "target:t"})"))["contexts"] ==
        Json({{"s", "docker-image://a!"}, {"y", "target:t"}, {"z", "docker-image://z!"}}));
  CHECK(Pinned("FROM x", R"("dockerfile-inline": "FROM a")") == "a");
  CHECK(Ok(Pin("#syntax = f:1\nFROM a"))["args"]["BUILDKIT_SYNTAX"] == "f:1!");
  CHECK_FALSE(Ok(Pin("# note\n# syntax=f:1\nFROM a")).contains("args"));
}

TEST_CASE("a stage named as its image keeps its steps") {
  CHECK(Ok(Pin("FROM \\\n node AS node\nRUN a")) ==
        Json({{"dockerfile-inline", "FROM node! AS node\n\nRUN a"}}));
}

TEST_CASE("a Dockerfile's variables cannot take the server's memory or time") {
  const std::string large = R"("args": {"A": ")" + std::string(1 << 20, 'a') + "\"}";
  for (const std::string& base : Names{"${A//a/" + std::string(4000, 'b') + "}", "${A%b}"}) {
    CHECK_THAT(ErrorOf(Pin("ARG A\nFROM " + base, large)), Has("take too long"));
    // No FROM depends on it.
    CHECK(Pinned("ARG A\nARG B=" + base + " C=a\nFROM $C", large) == "a");
  }
  std::string many = "ARG A=" + std::string(4000, 'a');
  for (int copy = 0; copy < 20'000; ++copy) many += " B" + std::to_string(copy) + "=$A";
  CHECK_THAT(ErrorOf(Pin(many + "\nFROM $B19999")), Has("take too long"));
}

TEST_CASE("a base image that cannot be worked out is an error") {
  for (const auto& [dockerfile, reason] :
       Cases{{"ARG A\nFROM $A", "Dockerfile: line 2: FROM $A: it comes to nothing"},
             {"FROM a:$TARGETARCH", "depends on the host"},
             {"FROM a:${V:?}", "V has no value"},
             {"FROM a:${V", "unknown"},
             {"FROM a:$V", "not an image name"},
             {"FROM a\nCOPY --from=$B . .", "no variables"},
             {"FROM a\nCOPY --from=3 . .", "no stage 3"},
             {"FROM a\nRUN <<E\n", "heredoc"},
             {"", "no FROM"}}) {
    CAPTURE(dockerfile);
    CHECK_THAT(ErrorOf(Pin(dockerfile)), Has(reason));
  }
  CHECK_THAT(ErrorOf(Pin("FROM a AS wheel", R"("target": "whel")")), Has("did you mean"));
  CHECK_THAT(ErrorOf(Pin("", R"("context": "sub")")), Has("sub/Dockerfile: no such file"));
}

}  // namespace
}  // namespace buildml::server
