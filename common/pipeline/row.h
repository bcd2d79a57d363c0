// One cell of a matrix: its values, its name, and the cells of another job that it goes with.

#ifndef COMMON_PIPELINE_ROW_H_
#define COMMON_PIPELINE_ROW_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// The work that Diagnostics::Spend is charged for each row that a search looks at.
inline constexpr size_t kWorkPerRow = 32;

// The label of a matrix value: its text, or a map's `name`, with a hash in place of the end of a
// long one. Returns nullopt for a map without a name.
std::optional<std::string> LabelOf(const Value& value);

// As LabelOf, but a map without a `name` is known by its `label` or `id`, or else by all its
// values.
std::string LabelOfData(const Value& value);

struct Setting {
  std::string key;
  Value value;
  // The value's label if the key is an axis, and otherwise nullopt. Only axes name a cell and pair
  // it with other jobs' cells.
  std::optional<std::string> label;
};

struct Row {
  // The row's setting for `key`, or null.
  const Setting* Find(absl::string_view key) const;
  // The row's part of a cell's name, such as "[python=3.10,target=cu128]": printable and with no
  // other brackets. Empty without axes.
  std::string Suffix() const;
  Origin SuffixOrigin() const;
  // The row's labels on `axes`, as one string that no other labels give.
  std::string Identity(const std::vector<std::string>& axes) const;
  std::vector<std::string> Axes() const;
  // The `matrix` context.
  Value ToValue() const;

  std::vector<std::shared_ptr<const Setting>> settings;
};

// Finds the rows that agree with another job's row on every axis the two share, without looking
// at the rest. `rows` must outlive it. Not thread-safe.
class RowIndex {
 public:
  explicit RowIndex(const std::vector<Row>& rows);

  // The ascending indices of the rows that agree with `row`.
  std::vector<int> Agreeing(const Row& row, const Location& at, Diagnostics& diagnostics);

 private:
  using Axes = std::vector<std::string>;
  // The rows that have one set of axes. Only `include` gives a matrix more than one.
  struct Shape {
    std::vector<int> rows;
    // For each subset of the axes asked about so far, the rows by their identity on it.
    std::map<Axes, absl::flat_hash_map<std::string, std::vector<int>>> by_subset;
  };

  const std::vector<Row>* rows_;
  std::map<Axes, Shape> shapes_;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_ROW_H_
