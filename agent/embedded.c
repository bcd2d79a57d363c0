// The programs that run inside jobs, as data in the agent's program file, so that no package has to
// carry them, and a job always gets the ones that were built with its agent.

#define EMBED(name, file)               \
  __asm__(".pushsection .rodata\n"      \
          ".globl " #name "_start\n"    \
          ".globl " #name "_end\n" #name \
          "_start: .incbin \"" file "\"\n" #name "_end:\n.popsection\n")

EMBED(buildml_launcher, BUILDML_LAUNCHER_FILE);
EMBED(buildml_hook, BUILDML_HOOK_FILE);
EMBED(buildml_get_id_token, BUILDML_GET_ID_TOKEN_FILE);
EMBED(buildml_pod_program, BUILDML_POD_PROGRAM_FILE);
