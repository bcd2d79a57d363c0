#include "revision.inc"

int xla_revision(void) { return XLA_REVISION; }
