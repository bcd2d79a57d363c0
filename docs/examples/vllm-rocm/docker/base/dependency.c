const char* pin(void) { return PIN; }
