#include "ballot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "native/native.h"
#include "python/runtime.h"

enum { FAILED, CALL, NEGATED_CALL, FIRST_VOTE, BALLOT = FIRST_VOTE + FERRULE_INTERNAL_VOTES };

typedef struct {
  ferrule_status status;
  char text[8188];
} report;

static ferrule_status send_report(ranks self, int32_t root, ferrule_status status, const char *text,
                                  report *received) {
  *received = (report){status, ""};
  snprintf(received->text, sizeof received->text, "%s", text);
  return ferrule_internal_ranks_broadcast(self, received, sizeof *received, root);
}

/* A rank that has failed keeps its own message. The others get that of the first. */
static ferrule_status share_failure(ranks self, int32_t first, ferrule_status status) {
  if (status != FERRULE_OK) fail(status, "rank %d: %s", self.rank, ferrule_error_message());
  report found;
  TRY(send_report(self, first, status, ferrule_error_message(), &found));
  return status != FERRULE_OK ? status : fail(found.status, "%s", found.text);
}

static ferrule_status explain_mismatch(ranks self, const char *call, int64_t digest) {
  report first;
  int64_t expected = digest;
  TRY(ferrule_internal_ranks_broadcast(self, &expected, sizeof expected, 0));
  TRY(send_report(self, 0, FERRULE_OK, call, &first));
  ferrule_status status = FERRULE_OK;
  if (digest != expected) {
    status = fail(FERRULE_ERROR_ARGUMENT,
                  "it came with %s, but rank 0 with %s. All ranks of a communicator must make the "
                  "same calls in the same order.",
                  call, first.text);
  }
  return ferrule_internal_ranks_agree(self, "", status, NULL);
}

ferrule_status ferrule_internal_ranks_agree(ranks self, const char *call, ferrule_status status,
                                            int64_t *votes) {
  const int64_t digest = checksum(call, strlen(call));
  int64_t ballot[BALLOT] = {status == FERRULE_OK ? 0 : self.size - self.rank, digest, -digest};
  if (votes) memcpy(&ballot[FIRST_VOTE], votes, FERRULE_INTERNAL_VOTES * sizeof *votes);
  TRY(ferrule_internal_ranks_reduce(self, ballot, BALLOT, FERRULE_INT64, "max",
                                    FERRULE_INTERNAL_ALL_RANKS));
  if (ballot[FAILED]) return share_failure(self, self.size - (int32_t)ballot[FAILED], status);
  if (ballot[CALL] != -ballot[NEGATED_CALL]) return explain_mismatch(self, call, digest);
  if (votes) memcpy(votes, &ballot[FIRST_VOTE], FERRULE_INTERNAL_VOTES * sizeof *votes);
  return FERRULE_OK;
}

/* `votes[0]` is its own. */
static ferrule_status settle(ranks self, const char *call, ferrule_status status, int64_t *votes) {
  votes[0] = status < 0;
  TRY(ferrule_internal_ranks_agree(self, call, status < 0 ? FERRULE_OK : status, votes));
  return votes[0] ? NATIVE_NOT_COVERED : FERRULE_OK;
}

ferrule_status ranks_settle(ranks self, const char *call, ferrule_status status) {
  return settle(self, call, status, (int64_t[FERRULE_INTERNAL_VOTES]){0});
}

ferrule_status ranks_vote(ranks self, const char *call, ferrule_status status, int64_t *vote) {
  int64_t votes[FERRULE_INTERNAL_VOTES] = {0, *vote};
  TRY(settle(self, call, status, votes));
  *vote = votes[1];
  return FERRULE_OK;
}

ferrule_status ranks_share(ranks self, const char *call, ferrule_status status, int32_t root,
                           bytes *content) {
  int64_t size = content->data ? (int64_t)content->size : -1;
  TRY(ranks_vote(self, call, status, &size));
  if (size < 0) return FERRULE_OK;
  if (self.rank != root) *content = (bytes){allocate_with_margin((size_t)size), (size_t)size};
  TRY(ranks_settle(self, call, content->data ? FERRULE_OK : fail_memory()));
  return ferrule_internal_ranks_broadcast(self, (void *)content->data, size, root);
}

/* `sizes` has room for each rank's, and then for its place. The caller frees `*all`. */
static ferrule_status gather(ranks self, const char *call, bytes own, int32_t *sizes, char **all) {
  int32_t *const places = sizes + self.size;
  sizes[self.rank] = own.size < INT32_MAX ? (int32_t)own.size : INT32_MAX;
  TRY(ranks_sum(self, sizes, self.size, FERRULE_INT32));
  int64_t total = 0;
  for (int32_t rank = 0; rank < self.size; total += sizes[rank++]) places[rank] = (int32_t)total;
  if (total >= INT32_MAX) return NATIVE_NOT_COVERED;
  *all = malloc(self.rank ? 1 : (size_t)total + 1);
  TRY(ranks_settle(self, call, *all ? FERRULE_OK : fail_memory()));
  return ferrule_internal_ranks_gather(self, own.data, *all, sizes, places);
}

ferrule_status ranks_collect(ranks self, const char *call, ferrule_status status, bytes own,
                             ferrule_status take(void *, bytes), void *context) {
  int32_t *sizes = calloc(2 * (size_t)self.size, sizeof *sizes);
  char *all = NULL;
  status = ranks_settle(self, call, sizes ? status : fail_memory());
  if (status == FERRULE_OK) status = gather(self, call, own, sizes, &all);
  for (int32_t rank = 0; status == FERRULE_OK && !self.rank && rank < self.size; rank++)
    status = take(context, (bytes){(void *)(all + sizes[self.size + rank]), (size_t)sizes[rank]});
  free(all);
  free(sizes);
  return status;
}

ferrule_status ranks_unless_unheard(ranks self, ferrule_status status) {
  return status == FERRULE_OK || runtime_is_connected() ? status : ranks_settle(self, "", status);
}

ferrule_status failure_of_host(ferrule_status status, const char *message) {
  if (status == FERRULE_OK) return status;
  const bool is_known = status > 0 && status <= FERRULE_ERROR_MEMORY;
  return fail(is_known ? status : FERRULE_ERROR_ARGUMENT, "%s", message ? message : "");
}
