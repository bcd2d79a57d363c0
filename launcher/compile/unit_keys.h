// The keys of one call: what each covers, and why.

#ifndef LAUNCHER_COMPILE_UNIT_KEYS_H_
#define LAUNCHER_COMPILE_UNIT_KEYS_H_

#include <string>

#include "launcher/compile/context.h"
#include "launcher/compile/passes.h"

namespace buildml::launcher {

// The variables that add to the search path, which the preprocessor reads and no driver shows.
inline constexpr const char* kSearchPathVariables[] = {"CPATH", "C_INCLUDE_PATH",
                                                       "CPLUS_INCLUDE_PATH"};

// Tells a call apart from the others of its program, and is the same in each cell of a matrix and
// each build. It is made of the paths of the source and the output, without any version of Python
// in the output's folder.
std::string UnitId(const Call& call, const Context& context);

// The key of the unit's History.
std::string HistoryKey(const Call& call, const Context& context);

// All of its arguments must outlive it.
class UnitKeys {
 public:
  UnitKeys(const Call& call, const entries::Tools& toolchain, const Environment& environment,
           Context& context);

  // The key of the call's Manifest. It covers all that can be known without reading a header.
  const std::string& manifest() const { return manifest_; }
  // The lease that is taken before preprocessing. Calls that share it probably have one result,
  // even if their search paths differ. Only the other keys decide that.
  std::string Lease() const;
  // The key of the call's Product.
  std::string Product(const UnitInputs& inputs) const;

  // Whether keys must cover the call's macros beside the preprocessed text.
  bool KeysMacros(const UnitInputs& inputs) const {
    return inputs.may_use_macros || toolchain_.records_macros();
  }
  // What an object takes from where it is built and where it goes.
  Words Surroundings() const;
  // The parts that History keeps, to say later which one changed.
  void Describe(entries::History& history) const;

 private:
  Words Hidden(std::initializer_list<Flag::Role> without) const;

  const Call& call_;
  const entries::Tools& toolchain_;
  const Context& context_;
  const std::string source_digest_;
  // Covers the variables that stand for flags too.
  std::string flags_digest_;
  std::string manifest_;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_UNIT_KEYS_H_
