/* The meetings of the ranks in a split call.
 *
 * Before each exchange and at the end, the ranks sum a few flags that say what each is about to do.
 * A rank that has failed joins the next such meeting, after which all of them stop. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "ferrule.h"

/* The key of a split call's last input, whose extent is the number of own and halo nodes, goes on
 * with the name of the index. ferrule/_native/passes/halo.py has the same. */
#define HALO_PREFIX "halo:"

static inline bool is_halo_key(const char *key) {
  return !strncmp(key, HALO_PREFIX, strlen(HALO_PREFIX));
}

/* After the ways of ferrule.h: the largest over the ranks of each value in one row. The host sees
 * only sums. */
enum { HALO_LARGEST = FERRULE_EXCHANGE_SUM + 1 };

typedef struct {
  const ferrule_halo *host; /* NULL for a trial, whose rank is alone */
  bool is_over;             /* the other ranks expect nothing more of this one */
} halo_call;

/* `rows` is [count][width], of which `own` are the rank's. Gives NULL, or else why it failed.
 * `number` counts the exchanges of the plan. */
const char *halo_exchange(halo_call *call, int32_t way, double *rows, int64_t count, int64_t own,
                          int64_t width, int64_t number);

/* The last meeting, unless that has been. Gives NULL, or else why the call must fail. */
const char *halo_finish(halo_call *call, bool has_failed);
