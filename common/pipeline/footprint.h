// An estimate of the memory that an expanded pipeline takes.

#ifndef COMMON_PIPELINE_FOOTPRINT_H_
#define COMMON_PIPELINE_FOOTPRINT_H_

#include "common/base/units.h"
#include "common/pipeline/expansion.h"

namespace buildml::pipeline {

// A value that many cells share counts once.
Bytes FootprintOf(const Expansion& expansion);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_FOOTPRINT_H_
