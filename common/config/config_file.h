// Settings files of the server and the agent.

#ifndef COMMON_CONFIG_CONFIG_FILE_H_
#define COMMON_CONFIG_CONFIG_FILE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "common/config/credential.h"

namespace buildml {

// A YAML map being read. Each Read sets its target if the key is there, and otherwise leaves it.
// Errors are collected, and a key that nothing asked for is an error.
class ConfigMap {
 public:
  using Reader = std::function<void(ConfigMap&)>;

  // Calls `reader` on the file's top map. Every fault is a "file:line:column: …" line of the
  // kInvalidArgument that comes back.
  static absl::Status ReadFile(const Path& path, const Reader& reader);

  bool Has(const std::string& key) const;
  void Read(const std::string& key, std::string& target);
  void Read(const std::string& key, bool& target);
  void Read(const std::string& key, int& target);  // Refuses a negative number.
  void Read(const std::string& key, Bytes& target);
  void Read(const std::string& key, absl::Duration& target);
  void Read(const std::string& key, std::vector<std::string>& target);
  void Read(const std::string& key, std::map<std::string, std::string>& target);
  // Reads one value, or a list as its items with commas between.
  void ReadJoined(const std::string& key, std::string& target);
  // As Read, for a number, a size or a time that may not be 0.
  template <typename Value>
  void ReadPositive(const std::string& key, Value& target) {
    Read(key, target);
    if (target <= Value()) Fail(key, "must be more than 0");
  }
  // Reads a secret that is given either under `key`, or as a file named under `key` + "_file".
  // Either must pass `check`.
  void ReadSecret(const std::string& key, Credential& target,
                  const Credential::Check& check = nullptr);
  // Reads a secret that is given only as a file, which is named under `key`.
  void ReadSecretFile(const std::string& key, Credential& target,
                      const Credential::Check& check = nullptr);
  // Whether `key` or `key` + "_file" is there.
  bool HasSecret(const std::string& key) const { return Has(key) || Has(key + "_file"); }
  // Hands the value's text to `parse`, whose error becomes a fault at the value.
  void Parse(const std::string& key, const std::function<absl::Status(const std::string&)>& parse);
  // Calls `reader` on the map under `key`, or on each map in the list under it.
  void ReadMap(const std::string& key, const Reader& reader);
  void ReadMaps(const std::string& key, const Reader& reader);
  // Records a fault at this map, or at the value under `key`.
  void Fail(const std::string& message);
  void Fail(const std::string& key, const std::string& message);

 private:
  struct State;

  explicit ConfigMap(State& state) : state_(state) {}
  static void Visit(State state, const Reader& reader);

  State& state_;
};

// A hint to add to a YAML syntax error if `text` has white space or an odd character that may
// have caused it; else empty.
std::string InvisibleCause(absl::string_view text);

}  // namespace buildml

#endif  // COMMON_CONFIG_CONFIG_FILE_H_
