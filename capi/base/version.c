#include "ferrule.h"

const char *ferrule_version(void) { return FERRULE_VERSION; }
