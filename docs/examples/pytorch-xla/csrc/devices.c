const char* devices(void) { return WITH_CUDA ? "cpu cuda tpu" : "cpu tpu"; }
