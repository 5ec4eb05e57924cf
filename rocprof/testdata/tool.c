// A tool library that passes the SDK's call on to the test that loaded it.
void *(*forward)(void);

void set_forward(void *(*to)(void)) { forward = to; }

void *rocprofiler_configure(void) { return forward(); }
