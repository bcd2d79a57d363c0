// Words for an attempt's use of the compiler cache, shared by the command line and the web pages.

#ifndef COMMON_API_COMPILE_PHRASES_H_
#define COMMON_API_COMPILE_PHRASES_H_

#include <cstdint>
#include <string>

#include "buildml/v1/work.pb.h"

namespace buildml {

// The number of compiler calls, whatever became of them.
int64_t CallCount(const v1::CompileUse& use);

// The calls by verdict, such as "90 hits (90%), 10 misses, 2 uncached". The share is of the hits
// and misses.
std::string VerdictsPhrase(const v1::CompileUse& use);

// The sums on one line, such as "90 hits (90%), 10 misses; compiled for 4m, saved 1h2m".
std::string CompilePhrase(const v1::CompileUse& use);

// What one of Attempt.helpers did, such as "compiled 12 units in 4m". It may hold control
// characters.
std::string HelperPhrase(const v1::Attempt& helper);

}  // namespace buildml

#endif  // COMMON_API_COMPILE_PHRASES_H_
