/* Threads race to store, use and release the same handles while a model's weights are replaced.
 * It takes a bundle of dense.pt, and starts no Python. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "check.h"
#include "model/for_python.h"

enum { THREADS = 4, ROUNDS = 3000 };

static const char *path;
static ferrule_dict shared_dict;
static _Atomic uint64_t shared_tensor, shared_model;
static atomic_long right_results, replacements;

/* Another thread may have released the handle: that is refused, and nothing else may go wrong. */
static bool was_live(ferrule_status status) {
  CHECK(status == FERRULE_OK || status == FERRULE_ERROR_HANDLE);
  return status == FERRULE_OK;
}

static void use_tensors(void) {
  float x[] = {1, 2, 3}, copy[3] = {0};
  ferrule_array source = ARRAY(x, REAL32, 1, 3), target = ARRAY(copy, REAL32, 1, 3);
  ferrule_tensor mine = {0}, theirs = {shared_tensor};
  if (was_live(ferrule_tensor_read(theirs, &target))) CHECK(memcmp(x, copy, sizeof x) == 0);
  was_live(ferrule_dict_insert(shared_dict, "x", theirs, 1));
  was_live(ferrule_tensor_release(&theirs));
  OK(ferrule_tensor_copy(&source, 0, &mine));
  OK(ferrule_dict_insert(shared_dict, "x", mine, 1));
  theirs.id = atomic_exchange(&shared_tensor, mine.id);
  was_live(ferrule_tensor_release(&theirs));
}

static void call_with_handles(void) {
  ferrule_dict copy = {0}, results = {0};
  ferrule_tensor tensor = {0};
  float y[2];
  ferrule_array output = ARRAY(y, REAL32, 1, 2);
  OK(ferrule_dict_clone(shared_dict, &copy));
  OK(ferrule_dict_get(copy, "x", &tensor));
  OK(ferrule_dict_create(&results));
  ferrule_model net = {shared_model};
  if (was_live(ferrule_model_call(net, NULL, &tensor, 1, (ferrule_dict){0}, results))) {
    OK(ferrule_dict_get(results, "output", &tensor));
    OK(ferrule_tensor_read(tensor, &output));
    CHECK(y[0] == 15 && y[1] == 0);
    right_results++;
  }
  OK(ferrule_tensor_release(&tensor));
  OK(ferrule_dict_release(&copy));
  OK(ferrule_dict_release(&results));
}

static void call_with_arrays(void) {
  float x[] = {5, 1, 0}, y[2];
  ferrule_model net = {shared_model};
  if (was_live(forward(net, ARRAY(x, REAL32, 1, 3), ARRAY(y, REAL32, 1, 2)))) {
    CHECK(y[0] == 8 && y[1] == 4);
    right_results++;
  }
  const char *text;
  was_live(ferrule_model_info(net, "provenance", &text, NULL));
}

/* The two changes cancel for the inputs above. A call that saw only one of them would be wrong. */
static void replace_weights(float shift) {
  float matrix[] = {1 + 3 * shift, 2, 3 + 4 * shift, 1, -1, 0}, bias[] = {1 - 15 * shift, 0};
  ferrule_array weights[] = {ARRAY(matrix, REAL32, 2, 3), ARRAY(bias, REAL32, 2)};
  weights[0].key = "0.weight", weights[1].key = "0.bias";
  const ferrule_model net = {shared_model};
  replacements += was_live(ferrule_internal_model_replace_weights(net, weights, 2));
}

static void replace_model(void) {
  ferrule_model old = {atomic_exchange(&shared_model, load_on(path, "native", 1).id)};
  OK(ferrule_model_release(&old));
}

static void *race(void *unused) {
  for (int round = 0; round < ROUNDS; round++) {
    use_tensors();
    call_with_handles();
    call_with_arrays();
    if (round % 7 == 0) replace_weights(round % 3);
    if (round % 101 == 0) replace_model();
  }
  return unused;
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  path = arguments[1];
  replace_model();
  OK(ferrule_dict_create(&shared_dict));
  pthread_t threads[THREADS];
  for (int n = 0; n < THREADS; n++) CHECK(pthread_create(&threads[n], NULL, race, NULL) == 0);
  for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);

  was_live(ferrule_tensor_release(&(ferrule_tensor){shared_tensor}));
  OK(ferrule_model_release(&(ferrule_model){shared_model}));
  OK(ferrule_dict_release(&shared_dict));
  CHECK(right_results > THREADS * ROUNDS && replacements > 0 && live_handles() == 0);
  puts("done");
}
