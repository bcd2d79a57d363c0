#include "common/pipeline/selector.h"
