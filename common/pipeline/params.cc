#include "common/pipeline/params.h"

#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

Param ReadParam(const Field::Entry& entry) {
  const Record record = entry.field.As(kParamKeys);
  Param param{.at = entry.at};
  const std::optional<std::string> type = record["type"].OneOf({"string", "boolean", "choice"});
  if (type == "boolean") param.type = Param::Type::kBoolean;
  const Field options = record["options"];
  if (type == "choice") {
    for (const Field& option : options.Items()) {
      if (const std::optional<std::string> text = option.Text()) param.options.push_back(*text);
    }
    if (param.options.empty()) {
      entry.field.Fail("a choice needs a list of \"options\"");
    } else {
      param.type = Param::Type::kChoice;
    }
  } else if (options.present() && (type || !record["type"].present())) {
    options.Fail("options go with \"type: choice\"");
  }
  record["description"].Text();
  param.fallback = param.Convert(record["default"]);
  return param;
}

}  // namespace

Value Param::Convert(const Field& given) const {
  if (!given.present()) return fallback;
  // A boolean or a choice has Origin::kAuthor whoever picked it, since the author wrote every
  // possible value.
  if (type == Type::kBoolean) {
    const std::optional<bool> truth = given.Bool();
    return truth ? Value::Bool(*truth) : Value::Unknown();
  }
  const Origin origin = type == Type::kString ? given.value().origin() : Origin::kAuthor;
  const std::optional<std::string> text =
      type == Type::kString ? given.Text() : given.OneOf(options);
  return text ? Value::Text(*text, origin) : Value::Unknown(origin);
}

Params ReadParams(const Field& field) {
  Params params;
  for (const Field::Entry& entry : field.Entries()) {
    entry.CheckName();
    params[entry.key] = ReadParam(entry);
  }
  return params;
}

std::string UnknownParam(const std::string& name, const Params& params, Diagnostics& diagnostics) {
  constexpr size_t kMostSearched = 200;
  std::vector<std::string> names;
  for (auto it = params.begin(); it != params.end() && names.size() < kMostSearched; ++it) {
    names.push_back(it->first);
  }
  std::string hint = diagnostics.Suggest(name, names);
  if (hint.empty()) {
    hint =
        names.empty() ? "; the pipeline has no params" : "; its params are " + ListSome(names, 8);
  }
  return absl::StrCat("unknown parameter ", Quote(name), hint);
}

Arguments SubmittedArguments(const Params& params, const std::map<std::string, std::string>& typed,
                             bool complete, const Location& at, Diagnostics& diagnostics) {
  for (const auto& [name, text] : typed) {
    if (!params.contains(name)) diagnostics.Add(at, UnknownParam(name, params, diagnostics));
  }
  Arguments arguments;
  for (const auto& [name, param] : params) {
    const auto found = typed.find(name);
    const Value given = found == typed.end() ? Value() : Value::Text(found->second);
    const Field field(given.At(param.at), absl::StrCat("parameter ", Quote(name)), diagnostics);
    Value value = Value::Unknown();
    if (absl::StrContains(given.text(), '\0') || !IsUtf8(given.text())) {
      field.Fail("its value holds a NUL character, or is not UTF-8");
    } else if (field.present() || !param.required()) {
      value = param.Convert(field);
    } else if (complete) {
      field.Fail(absl::StrCat("it has no default, so give it a value, as with -p ", name, "=..."));
    }
    // A string parameter counts as an outsider's text even at its default, so that a script which
    // uses it is always refused, and not only once somebody sets it.
    arguments[name] = param.type == Param::Type::kString ? value.From(Origin::kParameter) : value;
  }
  return arguments;
}

}  // namespace buildml::pipeline
