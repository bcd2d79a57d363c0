#include "server/plan/bake/buildx.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/paths.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/plan/bake/confine.h"
#include "server/plan/bake/declarations.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {
namespace {

using TextsByName = std::map<std::string, std::string>;

constexpr size_t kMostSecretFiles = 32;
// A prefix that turns a secret file's absolute path into one inside the scratch folder, where a
// stand-in file can be created.
constexpr absl::string_view kSecretRoot = "./.buildml-secrets";
// The prefix of the alias for a variable whose own name is unsafe in buildx's environment.
constexpr absl::string_view kAliasPrefix = "BUILDML_ALIAS_";

// Whether the loader, the C library, Go, buildx or one of its libraries may act on the variable.
bool Steers(absl::string_view name) {
  constexpr auto kPrefixes = std::to_array<absl::string_view>(
      {"ACTIONS_", "AWS_",    "AZURE_",        "BAKE_",   "BUILDKIT_", "BUILDX_", "COMPOSE_",
       "DEBUG",    "DOCKER_", "EXPERIMENTAL_", "GCONV_",  "GIT_",      "GLIBC_",  "GO",
       "GRPC_",    "HOME",    "HOSTALIASES",   "JAEGER_", "KUBE",      "LANG",    "LC_",
       "LD_",      "LOCPATH", "MALLOC_",       "NLSPATH", "OPENSSL_",  "OTEL_",   "PATH",
       "PWD",      "RES_",    "SSH_",          "SSL_",    "TMP",       "TRACE",   "TZ",
       "XDG_",     "ZONEINFO"});
  return absl::EndsWithIgnoreCase(absl::StripSuffix(name, "_JSON"), "_PROXY") ||
         absl::StartsWith(name, kAliasPrefix) ||
         std::ranges::any_of(kPrefixes, [name](auto p) { return absl::StartsWith(name, p); });
}

bool Mentions(const TextsByName& files, absl::string_view name) {
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  for (const auto& [path, text] : files) {
    WorkBudget::Checkpoint();
    for (size_t at = 0; (at = text.find(name.data(), at, name.size())) != std::string::npos; ++at) {
      WorkBudget::Checkpoint();
      if ((at == 0 || !in_name(text[at - 1])) && !in_name(text[at + name.size()])) return true;
    }
  }
  return false;
}

std::set<std::string> Declared(const TextsByName& files, Declaration::Kind kind) {
  std::set<std::string> names;
  for (const auto& [path, text] : files) {
    for (const Declaration& declaration : FindDeclarations(path, text)) {
      if (declaration.kind == kind) names.insert(declaration.name);
    }
  }
  return names;
}

// Rewrites the files so that each target's `call` becomes its `target` attribute. Every buildx
// prints `target`, so this reveals the calls that an old one ignores.
TextsByName WithCallsAsStages(TextsByName files) {
  for (auto& [path, text] : files) {
    text = RenameDeclarations(path, text, [](const Declaration& declaration) -> std::string {
      if (declaration.kind != Declaration::Kind::kTargetAttribute) return declaration.name;
      if (declaration.name == "target") return "ignored";
      return declaration.name == "call" ? "target" : declaration.name;
    });
  }
  return files;
}

absl::StatusOr<TextsByName> ReadBakeFiles(const pipeline::Bake& bake,
                                          const pipeline::FileReader& read) {
  TextsByName files;
  for (const std::string& path : bake.files) {
    // Allows only .hcl and .json files, since buildx may take any other for a Compose file, which
    // can include files from the server's disk.
    if (!IsContainedPath(path) || !(path.ends_with(".hcl") || path.ends_with(".json"))) {
      return Refusal(Quote(path), " is not a .hcl or .json file in the repository");
    }
    if (files.contains(path)) continue;
    WorkBudget::Checkpoint();
    absl::StatusOr<std::string> text = read(path);
    if (!text.ok()) return Annotate(text.status(), "bake file " + Quote(path));
    files[path] = *std::move(text);
  }
  return files;
}

absl::Status Put(const Path& path, absl::string_view text) {
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  return WriteFile(path, text);
}

// Runs `buildx bake --print` on one job's files and variables, in a folder of their own.
class Printer {
 public:
  Printer(const pipeline::Job& job, const pipeline::Bake& bake, TextsByName files, Path folder)
      : job_(job), bake_(bake), files_(std::move(files)), folder_(std::move(folder)) {
    variables_ = bake.vars;
    variables_.insert(job.env.begin(), job.env.end());
    aliased_ = Declared(files_, Declaration::Kind::kVariable);
    std::erase_if(aliased_, [](const std::string& name) { return !Steers(name); });
  }

  std::vector<std::string> AliasedAndSet() const {
    std::vector<std::string> names(aliased_.begin(), aliased_.end());
    std::erase_if(names, [this](const std::string& name) {
      return !variables_.contains(name) && !variables_.contains(name + "_JSON");
    });
    return names;
  }

  absl::StatusOr<std::string> Print(const std::string& program) {
    while (true) {
      ASSIGN_OR_RETURN(const Command command, Prepare(program));
      const absl::StatusOr<Output> output = RunConfined(command, folder_);
      if (!output.ok()) return Annotate(output.status(), "buildx cannot evaluate the bake files");
      if (output->exit_code == 0) return Restore(output->out);
      ASSIGN_OR_RETURN(const bool supplied, SupplySecretFile(output->err));
      if (!supplied) return Failure(*output);
    }
  }

 private:
  static std::string Restore(absl::string_view text) {
    return absl::StrReplaceAll(text, {{kSecretRoot, ""}, {kAliasPrefix, ""}});
  }

  static absl::Status Failure(const Output& output) {
    const std::string said = PrintableLines(absl::StripAsciiWhitespace(Restore(output.err)));
    if (absl::StrContains(said, "ssh agent")) return Refusal(kNoSsh);
    return Refusal("buildx cannot evaluate the bake files:\n",
                   said.empty() ? absl::StrCat("it ended with status ", output.exit_code) : said);
  }

  absl::StatusOr<Command> Prepare(const std::string& program) const {
    Command command{.argv = {program, "bake", "--print", "--progress=quiet",
                             absl::StrCat("--set=*.args.", kProbeArgument, "=${")},
                    .inherit_env = false,
                    .directory = folder_ / "work"};
    // Only a value from the environment is converted to its variable's type. So a variable whose
    // name is unsafe there is declared under an alias, and its own name is defined as that alias.
    const auto rename = [this](const Declaration& declaration) {
      const bool is_aliased = declaration.kind != Declaration::Kind::kTargetAttribute &&
                              aliased_.contains(declaration.name);
      return absl::StrCat(is_aliased ? kAliasPrefix : "", declaration.name);
    };
    for (const std::string& path : bake_.files) {
      WorkBudget::Checkpoint();
      RETURN_IF_ERROR(
          Put(command.directory / path, RenameDeclarations(path, files_.at(path), rename)));
      command.argv.insert(command.argv.end(), {"--file", path});
    }
    for (const auto& [name, value] : variables_) {
      command.env[absl::StrCat(Steers(name) ? kAliasPrefix : "", name)] = value;
    }
    command.env["DOCKER_CONFIG"] = "/nonexistent";
    std::string attributes;
    for (const std::string& name : aliased_) {
      absl::StrAppend(&attributes, name, " = ", kAliasPrefix, name, "\n");
      // Also declares the original name as a variable, since validation blocks see only variables.
      // That is skipped if the name is in the environment, whose value would override it.
      if (!command.env.contains(name)) absl::StrAppend(&attributes, "variable ", name, " {}\n");
    }
    if (!attributes.empty()) {
      RETURN_IF_ERROR(Put(folder_ / "variables.hcl", attributes));
      command.argv.insert(command.argv.end(), {"--file", "../variables.hcl"});
    }
    for (const std::string& target : bake_.targets) {
      // Allows only plain names, since buildx would fetch a target that looks like a URL.
      if (!IsPlainName(target, 128)) return Refusal(Quote(target), " is not a target's name");
      command.argv.push_back(target);
    }
    return command;
  }

  // buildx 0.13 requires each secret's source file to exist. If `error` says that one is missing,
  // creates an empty stand-in and returns true.
  absl::StatusOr<bool> SupplySecretFile(absl::string_view error) {
    if (!absl::ConsumePrefix(&error, "ERROR: failed to stat ")) return false;
    std::string source(error.substr(0, error.find(": stat ")));
    if (supplied_.size() == kMostSecretFiles) return false;
    if (!supplied_.insert(source).second) {
      return Refusal("this buildx needs the path of the secret file ", Quote(source),
                     " written out in one piece, or relative to the workspace");
    }
    const absl::StatusOr<std::string> path = SecretSource(source, job_);
    RETURN_IF_ERROR(path.status());
    if (path->starts_with('/')) {
      const std::string moved = absl::StrCat(kSecretRoot, source);
      for (TextsByName* texts : {&files_, &variables_}) {
        for (auto& [name, text] : *texts) absl::StrReplaceAll({{source, moved}}, &text);
      }
      source = absl::StrCat(kSecretRoot, *path);
    } else {
      source = *path;
    }
    RETURN_IF_ERROR(Put(folder_ / "work" / source, ""));
    return true;
  }

  const pipeline::Job& job_;
  const pipeline::Bake& bake_;
  TextsByName files_;
  TextsByName variables_;
  std::set<std::string> aliased_;
  Path folder_;
  std::set<std::string> supplied_;
};

}  // namespace

absl::StatusOr<std::string> FindBuildx(const std::string& setting) {
  std::vector<std::string> folders =
      absl::StrSplit(EnvironmentVariable("PATH"), ':', absl::SkipEmpty());
  if (absl::StrContains(setting, '/')) folders = {"."};
  if (setting.empty()) {
    if (const std::string config = EnvironmentVariable("DOCKER_CONFIG"); !config.empty()) {
      folders.push_back(config + "/cli-plugins");
    }
    folders.push_back(EnvironmentVariable("HOME") + "/.docker/cli-plugins");
    for (const char* top : {"/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec"}) {
      folders.push_back(absl::StrCat(top, "/docker/cli-plugins"));
    }
  }
  for (const std::string& folder : folders) {
    std::error_code error;
    const Path program = std::filesystem::absolute(
        Path(folder) / (setting.empty() ? "docker-buildx" : setting), error);
    if (access(program.c_str(), X_OK) == 0) return program.string();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the server needs buildx to read bake files, but ",
      setting.empty()
          ? "docker-buildx is neither on its PATH nor among Docker's plugins; install it, or name "
            "it in the \"buildx\" setting"
          : "the one that its settings name, " + Quote(setting) + ", is not a program"));
}

absl::StatusOr<PrintedBake> PrintBake(const pipeline::Job& job, const pipeline::FileReader& read,
                                      const std::string& buildx) {
  BUILDML_CHECK(job.bake.has_value());
  ASSIGN_OR_RETURN(const std::string program, FindBuildx(buildx));
  ASSIGN_OR_RETURN(const TextsByName files, ReadBakeFiles(*job.bake, read));
  PrintedBake printed;
  for (const auto& [name, value] : job.bake->vars) {
    // Warns of variables that no file mentions, except SOURCE_DATE_EPOCH and NAME_JSON, which
    // buildx reads by itself.
    if (name == "SOURCE_DATE_EPOCH" || name.ends_with("_JSON") || Mentions(files, name)) continue;
    printed.warnings.push_back(absl::StrCat("bake.vars: no bake file declares ", Quote(name)));
  }
  ASSIGN_OR_RETURN(const TempDir folder, TempDir::Create());
  Printer printer(job, *job.bake, files, folder.path());
  ASSIGN_OR_RETURN(printed.json, printer.Print(program));
  printed.aliased = printer.AliasedAndSet();

  // Checks that this buildx supports `call` and `policy` if the files use them. It ignores
  // attributes that it does not know, and an ignored check would pass.
  const std::set<std::string> attributes = Declared(files, Declaration::Kind::kTargetAttribute);
  if (!attributes.contains("call") && !attributes.contains("policy")) return printed;
  ASSIGN_OR_RETURN(
      const Output help,
      RunConfined({.argv = {program, "bake", "--help"}, .inherit_env = false}, folder.path()));
  if (attributes.contains("policy") && !absl::StrContains(help.out, "--policy")) {
    return Refusal("the server's buildx is too old for \"policy\", and would ignore it");
  }
  if (attributes.contains("call") && !absl::StrContains(help.out, "--call")) {
    ASSIGN_OR_RETURN(
        printed.ignored_calls_json,
        Printer(job, *job.bake, WithCallsAsStages(files), folder.path()).Print(program));
  }
  return printed;
}

}  // namespace buildml::server
