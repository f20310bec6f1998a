#include "halo.h"

#include <math.h>

#include "workspace.h"

enum { PRESENT, FAILED, FIRST_BIT, BITS = 30, FLAGS = FIRST_BIT + BITS };
enum { DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS, COLUMNS_AT_ONCE = 64 };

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

/* Turns the bits of a real into an integer in the same order, with NaN as the largest. */
static uint64_t key_of(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? UINT64_MAX : bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

static double value_of(uint64_t key) {
  const uint64_t bits = key >> 63 ? key ^ UINT64_C(1) << 63 : ~key;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Finds the largest keys a digit at a time. Each rank whose key agrees with the digits so far
 * votes for its next one. */
static bool find_largest(const halo_call *call, double *values, int64_t count) {
  uint64_t largest[COLUMNS_AT_ONCE] = {0};
  for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    double votes[COLUMNS_AT_ONCE][DIGITS] = {{0}};
    for (int64_t i = 0; i < count; i++) {
      const uint64_t digit = (key_of(values[i]) ^ largest[i]) >> shift;
      if (digit < DIGITS) votes[i][digit] = 1;
    }
    if (!call_host(call, FERRULE_EXCHANGE_SUM, (double *)votes, count * DIGITS)) return false;
    for (int64_t i = 0; i < count; i++) {
      uint64_t digit = DIGITS - 1;
      while (digit && !votes[i][digit]) digit--;
      largest[i] |= digit << shift;
    }
  }
  for (int64_t i = 0; i < count; i++) values[i] = value_of(largest[i]);
  return true;
}

static bool find_all_largest(const halo_call *call, double *values, int64_t width) {
  for (int64_t first = 0; first < width; first += COLUMNS_AT_ONCE) {
    const int64_t count = width - first < COLUMNS_AT_ONCE ? width - first : COLUMNS_AT_ONCE;
    if (!find_largest(call, values + first, count)) return false;
  }
  return true;
}

const char *halo_exchange(halo_call *call, int32_t way, double *rows, int64_t count, int64_t own,
                          int64_t width, int64_t number) {
  if (!call) return "a halo needs an exchange. Make a split call.";
  if (!call->host) return NULL;
  if (way < FERRULE_EXCHANGE_SUM &&
      (own != call->host->own_count || count - own != call->host->halo_count)) {
    return "the halo's own_count is not the number of nodes in the inputs. Pass the rank's own "
           "nodes alone.";
  }
  const char *failure = meet(call, false, ((uint64_t)width << 10 ^ number) << 3 | (way + 1));
  if (failure || !width) return failure;
  if (way == HALO_LARGEST) return find_all_largest(call, rows, width) ? NULL : host_failed;
  if (way == FERRULE_EXCHANGE_FORWARD) {
    memset(rows + own * width, 0, (count - own) * width * sizeof *rows);
  }
  return call_host(call, way, rows, width) ? NULL : host_failed;
}

const char *halo_finish(halo_call *call, bool has_failed) {
  return !call || !call->host || call->is_over ? NULL : meet(call, has_failed, 0);
}
