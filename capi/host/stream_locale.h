/* torch prints and parses a model's numbers through C++ streams, which start with the host's global
 * locale: with a decimal comma or a thousands separator, a constant changes its value. Changing
 * that locale would disturb the host's other threads. So once the host has set one, torch's
 * libraries are bound to constructors that give their streams the classic locale. */
#pragma once

#include "ferrule.h"

/* Call before torch runs. It is quick, and does nothing while the host's locale is the
 * classic. It fails if a library could not be rebound. */
ferrule_status stream_locale_check(void);

/* Call after libraries were loaded. */
void stream_locale_search(void);
