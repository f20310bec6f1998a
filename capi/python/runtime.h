/* The one way from C into the Python runtime. */
#pragma once

#include <stdbool.h>

#include "ferrule.h"

/* Calls the runtime's entry point `name`, starting Python if need be and guarding the host.
 *
 * Each letter of `signature` stands for C arguments, which are checked here, and for one Python
 * argument. Handles stay alive for the call.
 *
 *   i  int64_t                       d  double
 *   s  a string, not NULL            p  any pointer
 *   b  const char *, int64_t: so many bytes
 *   T  ferrule_tensor                t  ferrule_tensor or {0}
 *   V, v  the same, of which the call neither keeps nor writes the memory
 *   M  ferrule_model                 R  a trainer's handle        O  an optimizer's handle
 *   A  ferrule_array *, int32_t: arrays to read                   W  the same, to write
 *   E  ferrule_internal_entry *, int32_t: a dict's entries
 *   #  int32_t: the threads setting, which Python does not see
 *
 * A ">" and one more letter give the result, which is stored through the last arguments:
 *
 *   i  int64_t *                     d  double *                  s  const char **, int64_t *
 *   T  ferrule_tensor *
 */
ferrule_status runtime_call(const char *name, const char *signature, ...);

bool runtime_is_connected(void);

/* Whether the process has an interpreter, be it the host's own. */
bool runtime_is_running(void);

/* The CUDA stream that this thread's calls run on from now. */
void runtime_set_stream(int32_t device_index, void *stream);

/* Records that the object has a peer in Python, which is dropped when the object is destroyed. */
void runtime_note_peer(void *self);
