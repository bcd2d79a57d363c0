// What each of the programs does at its start and end.

#ifndef COMMON_BASE_PROGRAM_H_
#define COMMON_BASE_PROGRAM_H_

namespace buildml {

const char* ProgramVersion();

// Ignores SIGPIPE, and holds SIGINT and SIGTERM for WaitForStopSignal. Call it before any thread
// starts.
void HoldStopSignals();
void WaitForStopSignal();

}  // namespace buildml

#endif  // COMMON_BASE_PROGRAM_H_
