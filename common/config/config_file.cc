#include "common/config/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml {

std::string InvisibleCause(absl::string_view text) {
  const auto has = [text](absl::string_view part) { return absl::StrContains(text, part); };
  if (has("\n\t")) return "; indent with spaces, not tabs";
  if (has("\r") && !has("\n")) return "; end lines with LF or CRLF, not CR alone";
  int number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    if (const std::optional<OddCharacter> odd = FindOddYamlSyntax(line)) {
      return absl::StrCat("; line ", number, " holds ", odd->name, "; ", odd->HowToRetype());
    }
  }
  return "";
}

struct ConfigMap::State {
  std::string file;
  std::vector<std::string>* faults;
  YAML::Node node;
  std::vector<std::string> asked;

  void Fault(const YAML::Mark& mark, absl::string_view message) const {
    faults->push_back(absl::StrCat(file, ":", std::max(mark.line, 0) + 1, ":",
                                   std::max(mark.column, 0) + 1, ": ", Printable(message),
                                   OddCharacterAdvice(message)));
  }

  // Reports a scalar without quotes that holds a misleading odd character. False if it does.
  bool CheckCharacters(const YAML::Node& scalar, bool is_key = false) const {
    if (!scalar.IsScalar() || scalar.Tag() != "?") return true;
    const std::string why = WhyUnquotedIsOdd(scalar.Scalar(), is_key);
    if (!why.empty()) Fault(scalar.Mark(), why);
    return why.empty();
  }

  // The advice for a scalar that stands where a map or a list should. Its text is not shown, since
  // it may hold a secret.
  static std::string AdviceOn(const YAML::Node& found) {
    return found.IsScalar() ? OddCharacterAdvice(found.Scalar()) : "";
  }

  // The value under `key`, if it is there and of the type wanted.
  std::optional<YAML::Node> Take(const std::string& key, YAML::NodeType::value type,
                                 absl::string_view expected) {
    asked.push_back(key);
    for (const auto& entry : node) {
      if (entry.first.Scalar() != key) continue;
      if (!CheckCharacters(entry.second)) continue;
      if (entry.second.Type() == type) return entry.second;
      // A map or a list whose lines are all commented out is parsed as null.
      if (entry.second.IsNull() && type != YAML::NodeType::Scalar) return YAML::Node(type);
      Fault(entry.first.Mark(), absl::StrCat(key, ": expected ", expected, AdviceOn(entry.second)));
    }
    return std::nullopt;
  }
};

absl::Status ConfigMap::ReadFile(const Path& path, const Reader& reader) {
  const absl::StatusOr<std::string> text = buildml::ReadFile(path, MiB(1));
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  std::vector<std::string> faults;
  State top = {.file = path.string(), .faults = &faults};
  try {
    const std::vector<YAML::Node> documents = YAML::LoadAll(*text);
    for (const YAML::Node& document : documents) {
      if (document.IsNull()) continue;
      if (!top.node.IsNull()) top.Fault(document.Mark(), "a settings file holds one YAML document");
      top.node.reset(document);
    }
    if (faults.empty() && !top.node.IsNull()) Visit(top, reader);
  } catch (const YAML::Exception& error) {
    top.Fault(error.mark, absl::StrCat("not valid YAML: ", error.msg, InvisibleCause(*text)));
  }
  return faults.empty() ? absl::OkStatus()
                        : absl::InvalidArgumentError(absl::StrJoin(faults, "\n"));
}

void ConfigMap::Visit(State state, const Reader& reader) {
  if (!state.node.IsMap()) {
    return state.Fault(state.node.Mark(),
                       "expected \"key: value\" lines" + State::AdviceOn(state.node));
  }
  ConfigMap map(state);
  reader(map);
  std::set<std::string> seen;
  for (const auto& entry : state.node) {
    const std::string& key = entry.first.Scalar();
    if (!state.CheckCharacters(entry.first, /*is_key=*/true)) continue;
    if (!seen.insert(key).second) {
      state.Fault(entry.first.Mark(), absl::StrCat("duplicate key \"", key, "\""));
    } else if (std::find(state.asked.begin(), state.asked.end(), key) == state.asked.end()) {
      state.Fault(entry.first.Mark(),
                  absl::StrCat("unknown key \"", key, "\"", DidYouMean(key, state.asked)));
    }
  }
}

bool ConfigMap::Has(const std::string& key) const {
  return std::as_const(state_.node)[key].IsDefined();
}

void ConfigMap::Parse(const std::string& key,
                      const std::function<absl::Status(const std::string&)>& parse) {
  const auto value = state_.Take(key, YAML::NodeType::Scalar, "one value");
  if (!value) return;
  const absl::Status status = Annotate(parse(value->Scalar()), key);
  if (!status.ok()) state_.Fault(value->Mark(), status.message());
}

void ConfigMap::Read(const std::string& key, std::string& target) {
  Parse(key, [&target](const std::string& text) {
    target = text;
    return absl::OkStatus();
  });
}

void ConfigMap::Read(const std::string& key, bool& target) {
  Parse(key, [&target](const std::string& text) {
    if (YAML::convert<bool>::decode(YAML::Node(text), target)) return absl::OkStatus();
    return absl::InvalidArgumentError("expected true or false");
  });
}

void ConfigMap::Read(const std::string& key, int& target) {
  Parse(key, [&target](const std::string& text) {
    int number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < 0) {
      return absl::InvalidArgumentError("expected a whole number, 0 or more");
    }
    target = number;
    return absl::OkStatus();
  });
}

void ConfigMap::Read(const std::string& key, Bytes& target) {
  Parse(key, [&target](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(target, ParseBytes(text));
    return absl::OkStatus();
  });
}

void ConfigMap::Read(const std::string& key, absl::Duration& target) {
  Parse(key, [&target](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(target, ParseDuration(text));
    return absl::OkStatus();
  });
}

void ConfigMap::Read(const std::string& key, std::vector<std::string>& target) {
  const auto list = state_.Take(key, YAML::NodeType::Sequence, "a list");
  if (!list) return;
  target.clear();
  for (const YAML::Node& item : *list) {
    if (!item.IsScalar()) state_.Fault(item.Mark(), absl::StrCat(key, ": expected one value"));
    if (state_.CheckCharacters(item)) target.push_back(item.Scalar());
  }
}

void ConfigMap::ReadJoined(const std::string& key, std::string& target) {
  if (!Has(key) || !std::as_const(state_.node)[key].IsSequence()) return Read(key, target);
  std::vector<std::string> items;
  Read(key, items);
  target = absl::StrJoin(items, ",");
}

void ConfigMap::Read(const std::string& key, std::map<std::string, std::string>& target) {
  ReadMap(key, [&target](ConfigMap& map) {
    for (const auto& entry : map.state_.node) {
      map.Read(entry.first.Scalar(), target[entry.first.Scalar()]);
    }
  });
}

void ConfigMap::ReadSecret(const std::string& key, Credential& target,
                           const Credential::Check& check) {
  const std::string file_key = key + "_file";
  Parse(key, [&](const std::string& text) {
    target = Credential(text);
    return check ? check(text) : absl::OkStatus();
  });
  ReadSecretFile(file_key, target, check);
  if (Has(key) && Has(file_key)) Fail(absl::StrCat("give ", key, " or ", file_key, ", not both"));
}

void ConfigMap::ReadSecretFile(const std::string& key, Credential& target,
                               const Credential::Check& check) {
  Parse(key, [&](const std::string& path) -> absl::Status {
    ASSIGN_OR_RETURN(target, Credential::Open(path, check));
    return absl::OkStatus();
  });
}

void ConfigMap::ReadMap(const std::string& key, const Reader& reader) {
  if (const auto map = state_.Take(key, YAML::NodeType::Map, "\"key: value\" lines")) {
    Visit({state_.file, state_.faults, *map}, reader);
  }
}

void ConfigMap::ReadMaps(const std::string& key, const Reader& reader) {
  if (const auto list = state_.Take(key, YAML::NodeType::Sequence, "a list")) {
    for (const YAML::Node& item : *list) Visit({state_.file, state_.faults, item}, reader);
  }
}

void ConfigMap::Fail(const std::string& message) { state_.Fault(state_.node.Mark(), message); }

void ConfigMap::Fail(const std::string& key, const std::string& message) {
  const YAML::Node value = std::as_const(state_.node)[key];
  state_.Fault((value.IsDefined() ? value : state_.node).Mark(), absl::StrCat(key, ": ", message));
}

}  // namespace buildml
