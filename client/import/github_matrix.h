// A job's `strategy.matrix`, and its cells as far as they are known without a run.

#ifndef CLIENT_IMPORT_GITHUB_MATRIX_H_
#define CLIENT_IMPORT_GITHUB_MATRIX_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/import/term.h"
#include "client/import/translation.h"

namespace buildml::importer {

class Matrix {
 public:
  explicit Matrix(Value written);

  // The matrix without the cells that were removed, and with a `name` in each map of an axis.
  Value Written() const;
  // Each cell is a map. An axis that is an expression is missing from every cell, and there are no
  // cells if `include` or the whole matrix is one. A job without a matrix has one empty cell.
  const std::vector<Value>& cells() const { return cells_; }
  bool is_empty() const { return is_known_ && cells_.empty(); }

  // buildml's reference for GitHub's `path`, or nullopt if no cell has such a value.
  std::optional<Term> LookUp(const std::vector<std::string>& path) const;
  // `term` with the values that `cell` is known to have.
  static Term InCell(const Term& term, const Value& cell);
  // Such as "[os=macos-14,python=3.12]".
  static std::string NameOf(const Value& cell);

  // Removes the cells for which `unwanted` is true.
  void Remove(const std::function<bool(const Value& cell)>& unwanted);

 private:
  struct Origin {
    Value axes;  // The cell's values of the axes. Null for a cell that an `include` entry adds.
    std::vector<size_t> entries;  // The `include` entries that make or extend it.
  };
  void Expand();

  Value written_;
  bool is_known_ = true;
  bool has_expressions_ = false;
  bool has_computed_axis_ = false;
  std::vector<Value> cells_;
  std::vector<Origin> origins_;     // One for each cell.
  std::vector<Value> first_cells_;  // The cells before any was removed.
};

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_GITHUB_MATRIX_H_
