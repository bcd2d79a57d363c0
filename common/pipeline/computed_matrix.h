// Matrices that read `needs`, and so are computed while the run goes on.

#ifndef COMMON_PIPELINE_COMPUTED_MATRIX_H_
#define COMMON_PIPELINE_COMPUTED_MATRIX_H_

#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/evaluator.h"
#include "common/pipeline/instance.h"
#include "common/pipeline/matrix.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// Whether an expression in `value` has a result only during the run: it reads `needs`, or a
// parameter that the caller fills from there.
bool IsComputed(const Value& value, const Call& call);

// Evaluates a job's `matrix`. The result of each expression that IsComputed counts as an outsider's
// text. Those results are taken from `json`, a result of MatrixAsJson, unless that is null.
Value EvaluateMatrix(const Value& written, const Call& call, const std::string* json,
                     const Scope& scope, Diagnostics& diagnostics);

// Evaluates a job's `matrix` once its needs have ended.
std::string MatrixAsJson(const Value& written, const Call& call, const Scope& scope,
                         Diagnostics& diagnostics);

// Reports the faults that only a matrix which was computed can have. `matrix` is a result of
// EvaluateMatrix.
void CheckComputed(const Value& matrix, Diagnostics& diagnostics);

// The `matrix` context of a placeholder: the keys of `sketch`, each with an unknown value. `origin`
// is for a matrix whose keys are unknown too.
Value UnknownRow(const Matrix& sketch, Origin origin);

// The cells that the placeholder of a computed matrix waits for, out of `needs`, all that its cells
// may need. It does not wait for another matrix that it does not read, since each of its cells may
// need only a part of that. `optional` are the optional ones among `needs`.
std::vector<int> AwaitedCells(const Instance& placeholder, const std::vector<int>& needs,
                              const std::vector<int>& optional);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_COMPUTED_MATRIX_H_
