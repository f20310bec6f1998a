/* A forked child has none of its parent's other threads: not OpenMP's workers, which torch would
 * wait for, nor any that held one of Python's locks. */
#pragma once

#include "ferrule.h"

/* Bracket each call into Python. `threads` becomes 1 in the child of a parent with threads.
 * Entering fails in a child that was forked while another thread was inside. */
ferrule_status forks_enter(int32_t *threads);
void forks_leave(void);
