#include "halo.h"

#include "workspace.h"

enum { PRESENT, FAILED, FIRST_BIT, BITS = 30, FLAGS = FIRST_BIT + BITS };

static const char host_failed[] = "the halo's exchange returned a failure. Look in that routine.";

/* The host may call other models meanwhile, which must not get this call's scratch memory. */
static bool call_host(const halo_call *call, int32_t way, double *rows, int64_t width) {
  const workspace own = thread_workspace;
  thread_workspace = (workspace){0};
  const int32_t status = call->host->exchange(call->host->context, way, rows, width);
  workspace_replace(&thread_workspace, &own);
  return status == 0;
}

/* All ranks get the same sums, and so the same answer. */
static const char *meet(halo_call *call, bool has_failed, uint64_t purpose) {
  double flags[FLAGS] = {[PRESENT] = 1, [FAILED] = has_failed};
  for (int bit = 0; bit < BITS; bit++) flags[FIRST_BIT + bit] = purpose >> bit & 1;
  call->is_over = true;
  if (!call_host(call, FERRULE_EXCHANGE_SUM, flags, FLAGS)) return host_failed;
  if (flags[FAILED]) return "the call failed on another rank. See that rank's message.";
  for (const double *sum = flags + FIRST_BIT; sum < flags + FLAGS; sum++) {
    if (*sum && *sum != flags[PRESENT]) {
      return "the ranks need different exchanges. Make the same call on all of them, with the same "
             "model and the same outputs.";
    }
  }
  call->is_over = !purpose;
  return NULL;
}

const char *halo_exchange(halo_call *call, int32_t way, double *rows, int64_t count, int64_t own,
                          int64_t width, int64_t number) {
  if (!call) return "a halo needs an exchange. Make a split call.";
  if (!call->host) return NULL;
  if (way != FERRULE_EXCHANGE_SUM &&
      (own != call->host->own_count || count - own != call->host->halo_count)) {
    return "the halo's own_count is not the number of nodes in the inputs. Pass the rank's own "
           "nodes alone.";
  }
  const char *failure = meet(call, false, ((uint64_t)width << 10 ^ number) << 2 | (way + 1));
  if (failure || !width) return failure;
  if (way == FERRULE_EXCHANGE_FORWARD) {
    memset(rows + own * width, 0, (count - own) * width * sizeof *rows);
  }
  return call_host(call, way, rows, width) ? NULL : host_failed;
}

const char *halo_finish(halo_call *call, bool has_failed) {
  return !call || !call->host || call->is_over ? NULL : meet(call, has_failed, 0);
}
