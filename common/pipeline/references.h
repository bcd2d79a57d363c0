// Checks on the names that expressions use, made whether or not an expression is ever evaluated.

#ifndef COMMON_PIPELINE_REFERENCES_H_
#define COMMON_PIPELINE_REFERENCES_H_

#include "common/pipeline/definition.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/matrix.h"

namespace buildml::pipeline {

// Whether an expression, apart from its operands, has a value only once its job is about to run.
bool IsLate(const Expression& expression);

// Reports each parameter or job that does not exist, each context used where it is not available,
// and each `with` that does not fit its callee. The callees must be loaded.
void CheckReferences(const PipelineFile& file, Diagnostics& diagnostics);

// Reports each `matrix.NAME` in `job` that no row has. One that only some rows have is null in
// the others. The keys of a computed matrix can differ from run to run, so there a reference that
// is tested, as in `matrix.x || 'a'`, is not reported.
void CheckMatrixReferences(const JobDefinition& job, const Matrix& matrix, bool is_computed,
                           Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_REFERENCES_H_
