/* That case measures memory, which AddressSanitizer holds back on purpose. */
#include "check.h"
#undef CASE
#define CASE(name) \
  if (!strstr(#name, "time_loop")) run_case(name, #name)
#include "../c/abi.c"
