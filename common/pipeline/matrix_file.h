// `matrix.file`: a matrix that is kept in a JSON or YAML file of the repository.

#ifndef COMMON_PIPELINE_MATRIX_FILE_H_
#define COMMON_PIPELINE_MATRIX_FILE_H_

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// The value of a matrix's `file`, if that is a path and so not an axis called "file". Otherwise
// null.
const Value* MatrixFilePath(const Value& matrix);

// The matrix that `content`, the file's, makes with the other keys of `matrix`. Unknown after an
// error.
Value MergeMatrixFile(const Value& matrix, const Value& content, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_MATRIX_FILE_H_
