// A pipeline's `params`.

#ifndef COMMON_PIPELINE_PARAMS_H_
#define COMMON_PIPELINE_PARAMS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/field.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

struct Param {
  enum class Type : uint8_t { kString, kBoolean, kChoice };

  // `given` as this type, or the default if it is absent. Unknown if it is wrong.
  Value Convert(const Field& given) const;
  bool required() const { return fallback.is_null(); }

  Location at;
  Type type = Type::kString;
  std::vector<std::string> options;
  Value fallback;
};

using Params = std::map<std::string, Param>;
using Arguments = std::map<std::string, Value>;

Params ReadParams(const Field& field);

// The error message for an unknown parameter, which suggests the nearest name or lists the known
// ones.
std::string UnknownParam(const std::string& name, const Params& params, Diagnostics& diagnostics);

// The value of every parameter, from what the submitter of a run typed. A required one that is
// missing is unknown, and an error if `complete`. Errors about unknown names are at `at`.
Arguments SubmittedArguments(const Params& params, const std::map<std::string, std::string>& typed,
                             bool complete, const Location& at, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_PARAMS_H_
