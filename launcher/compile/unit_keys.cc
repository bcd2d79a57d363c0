#include "launcher/compile/unit_keys.h"

#include "launcher/inputs/key.h"

namespace buildml::launcher {

namespace {

// Takes Python's minor version out of folders such as "temp.linux-x86_64-cpython-311".
std::string WithoutPythonVersions(std::string path) {
  for (const std::string start :
       {"cpython-3", "cp3", "python3", "py3", "x86_64-3.", "aarch64-3."}) {
    for (size_t at = path.find(start); at != std::string::npos; at = path.find(start, at)) {
      at += start.size();
      path.erase(at, path.find_first_not_of(".0123456789", at) - at);
    }
  }
  return path;
}

}  // namespace

std::string UnitId(const Call& call, const Context& context) {
  const auto absolute = [&context](const std::string& path) {
    return Path(context.folders.Stabilize((context.cwd / Path(path)).lexically_normal().string()));
  };
  const Path output = absolute(call.output);
  const std::string folder = WithoutPythonVersions(output.parent_path());
  Key key("unit");
  key.Add(absolute(call.source).string()).Add(folder).Add(output.filename().string());
  return key.Finish().substr(0, 16);
}

std::string HistoryKey(const Call& call, const Context& context) {
  return Key("history").Add(BaseName(call.compiler)).Add(UnitId(call, context)).Finish();
}

UnitKeys::UnitKeys(const Call& call, const entries::Tools& toolchain,
                   const Environment& environment, Context& context)
    : call_(call),
      toolchain_(toolchain),
      context_(context),
      source_digest_(context.states.StateOf(call.source)) {
  const MovingFolders& folders = context.folders;
  Key flags("flags");
  for (const char* name : kSearchPathVariables) {
    if (environment.contains(name)) flags.Add(name).Add(folders.Hide(environment.at(name)));
  }
  flags_digest_ = flags.AddAll(Hidden({})).Finish();
  Key key("manifest");
  key.Add(toolchain.digest()).Add(flags_digest_).AddAll(Surroundings());
  key.Add(folders.Hide(context.cwd)).Add(folders.Hide(call.source)).Add(source_digest_);
  manifest_ = key.Finish();
}

std::string UnitKeys::Lease() const {
  Key key("lease");
  key.Add(toolchain_.digest()).AddAll(Hidden({Flag::Role::kSearchPath}));
  return key.Add(BaseName(call_.source)).Add(source_digest_).Finish();
}

std::string UnitKeys::Product(const UnitInputs& inputs) const {
  Key key("product");
  key.Add(toolchain_.digest()).AddAll(Surroundings()).AddAll(inputs.digests);
  key.AddAll(KeysMacros(inputs) ? Hidden({Flag::Role::kSearchPath})
                                : Hidden({Flag::Role::kSearchPath, Flag::Role::kMacro}));
  // nvcc names an unnamed namespace after the source's absolute path.
  if (call_.is_nvcc) key.Add(context_.folders.Hide((context_.cwd / Path(call_.source)).string()));
  return key.Add(context_.folders.Hide(call_.source)).Finish();
}

Words UnitKeys::Surroundings() const {
  const bool has_id = toolchain_.has_unit_id() || toolchain_.is_relocatable();
  return {toolchain_.names_cwd() ? context_.folders.Hide(context_.cwd) : "",
          toolchain_.names_real_cwd() ? context_.cwd : "", has_id ? UnitId(call_, context_) : ""};
}

void UnitKeys::Describe(entries::History& history) const {
  history.set_toolchain_digest(toolchain_.digest());
  history.set_flags_digest(flags_digest_);
  history.set_source_digest(source_digest_);
}

Words UnitKeys::Hidden(std::initializer_list<Flag::Role> without) const {
  Words words = call_.FlagsWithout(without);
  words.push_back(call_.action);
  for (std::string& word : words) word = context_.folders.Hide(word);
  return words;
}

}  // namespace buildml::launcher
