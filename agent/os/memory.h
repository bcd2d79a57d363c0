// Shrinking the agent's memory while it is idle.

#ifndef AGENT_OS_MEMORY_H_
#define AGENT_OS_MEMORY_H_

namespace buildml::agent {

// Gives back free heap, and unmaps the pages of code and constants, most of which only start-up
// read. They stay in the page cache, and are mapped again when they are next used.
void ShedMemory();

}  // namespace buildml::agent

#endif  // AGENT_OS_MEMORY_H_
