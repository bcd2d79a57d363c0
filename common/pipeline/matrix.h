// Expands a job's `matrix` into rows.

#ifndef COMMON_PIPELINE_MATRIX_H_
#define COMMON_PIPELINE_MATRIX_H_

#include <vector>

#include "common/pipeline/field.h"
#include "common/pipeline/row.h"

namespace buildml::pipeline {

// The rows of a job's matrix; never none. A job without a matrix has one row with nothing in it.
struct Matrix {
  // Stands in for a matrix that is wrong or unknown, so that the rest of its job is still checked.
  static Matrix Unknown() { return {.exact = false, .known = false}; }

  std::vector<Row> rows = {Row()};
  bool exact = true;  // False: some values are unknown, so a run may have other rows.
  bool known = true;
  // A row for each setting of the cells that `exclude` removed, here or in the matrix that `from`
  // names. It keeps a reference to such a setting from being reported as a misspelling.
  std::vector<Row> excluded = {};
};

// Expands `field`, a job's evaluated `matrix`. `from` is the matrix of the job that its `from` key
// names, or null. `is_data` is for a matrix that comes from a file or an expression, whose maps
// need no `name`.
Matrix ExpandMatrix(const Field& field, const Matrix* from, bool is_data, int most_rows);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_MATRIX_H_
