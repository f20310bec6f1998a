/* The C ABI, run in the folder of the models in support/models.py. */
#include <pthread.h>

#include "check.h"

static const char *const engines[] = {"native", "torch"};

static void both_engines_give_the_closed_form(void) {
  for (int engine = 0; engine < 2; engine++) {
    ferrule_model net = load_on("dense.pt", engines[engine], 0);
    float x[] = {1, 2, 3, 5, 1, 0}, y[4];
    double wide_x[] = {1, 2, 3, 5, 1, 0}, wide_y[4];
    OK(forward(net, ARRAY(x, REAL32, 2, 3), ARRAY(y, REAL32, 2, 2)));
    OK(forward(net, ARRAY(wide_x, REAL64, 2, 3), ARRAY(wide_y, REAL64, 2, 2)));
    CHECK(y[0] == 15 && y[1] == 0 && y[2] == 8 && y[3] == 4);
    for (int i = 0; i < 4; i++) CHECK(wide_y[i] == y[i]);
    CHECK(has_fact(net, "engine", engines[engine]));
    OK(ferrule_model_release(&net));
  }
}

static void a_refused_call_leaves_the_output_and_the_model_usable(void) {
  for (int engine = 0; engine < 2; engine++) {
    ferrule_model net = load_on("dense.pt", engines[engine], 0);
    float x[] = {1, 2, 3, 5, 1, 0}, y[] = {-1, -1, -1, -1};
    double huge[] = {1, 2, 3, 1e300, 1, 0};
    int32_t whole[6] = {0};
    ferrule_array input = ARRAY(x, REAL32, 2, 3), output = ARRAY(y, REAL32, 2, 2);
    FAILS(forward(net, input, ARRAY(y, REAL32, 4)), SHAPE, "shape (4), but the result has (2, 2)");
    FAILS(forward(net, input, ARRAY(whole, INT32, 2, 2)), DTYPE, "int32");
    FAILS(forward(net, ARRAY(huge, REAL64, 2, 3), output), DTYPE, "overflow");
    FAILS(forward(net, input, keyed("heat", output)), KEY, "heat");
    FAILS(forward(net, keyed("wind", input), output), KEY, "wind");
    FAILS(ferrule_model_forward(net, &input, 1, (ferrule_array[]){output, output}, 2), ARGUMENT,
          "2");
    FAILS(ferrule_model_forward(net, NULL, 0, &output, 1), ARGUMENT, "input");
    CHECK(forward(net, ARRAY(x, REAL32, 3, 2), output) != FERRULE_OK);
    CHECK(forward(net, ARRAY(whole, INT32, 2, 3), output) != FERRULE_OK);
    for (int i = 0; i < 4; i++) CHECK(y[i] == -1);
    OK(forward(net, input, output));
    CHECK(y[0] == 15);
    OK(ferrule_model_release(&net));
  }
}

static void a_wrong_input_shape_shows_what_the_model_takes(void) {
  ferrule_model net = load("dense.pt");
  float x[6] = {0}, y[6];
  FAILS(forward(net, ARRAY(x, REAL32, 3, 2), ARRAY(y, REAL32, 3, 2)), SHAPE, "(3, 2)");
  CHECK(strstr(ferrule_error_message(), "dense.pt") &&
        strstr(ferrule_error_message(), "(batch, 3)"));
  OK(ferrule_model_release(&net));
}

static void impossible_descriptors_are_refused(void) {
  for (int engine = 0; engine < 2; engine++) {
    ferrule_model net = load_on("dense.pt", engines[engine], 0);
    float x[3] = {0}, y[2];
    ferrule_array good = ARRAY(x, REAL32, 1, 3), output = ARRAY(y, REAL32, 1, 2), bad;
    bad = good, bad.rank = 99;
    FAILS(forward(net, bad, output), SHAPE, "rank 99");
    bad = good, bad.dtype = 77;
    FAILS(forward(net, bad, output), DTYPE, "dtype 77");
    bad = good, bad.shape[0] = -1;
    FAILS(forward(net, bad, output), SHAPE, "extent -1");
    bad = good, bad.data = NULL;
    FAILS(forward(net, bad, output), ARGUMENT, "no data");
    FAILS(ferrule_model_forward(net, NULL, 1, &output, 1), ARGUMENT, "NULL");
    FAILS(ferrule_model_forward(net, &good, -1, &output, 1), ARGUMENT, "negative");
    OK(ferrule_model_release(&net));
  }
}

static void bad_load_options_say_what_is_allowed(void) {
  ferrule_model net = {0};
#define LOAD(...) ferrule_model_load("flip.pt", &(ferrule_load_options){__VA_ARGS__}, &net)
  FAILS(LOAD(.device = "gpu"), DEVICE, "\"cuda:N\"");
  FAILS(LOAD(.device = "cuda:99"), DEVICE, "CUDA devices");
  FAILS(LOAD(.device = "ipu"), DEVICE, "PopEF");
  FAILS(LOAD(.engine = "fast"), ENGINE, "\"torch\"");
  FAILS(LOAD(.axes = "fortran"), ARGUMENT, "\"reversed\"");
  FAILS(LOAD(.threads = -2), ARGUMENT, "positive");
  FAILS(ferrule_model_load("flip.pt", &(ferrule_load_options){.engine = "native"}, &net), ENGINE,
        "engine=\"auto\"");
  FAILS(ferrule_model_load(NULL, NULL, &net), ARGUMENT, "path");
  CHECK(net.id == 0);
}

static void every_dtype_goes_through_unchanged(void) {
  static const size_t sizes[] = {0, 4, 8, 1, 2, 4, 8, 1, 1, 2, 8, 16};
  ferrule_model flip = load("flip.pt");
  for (int32_t dtype = FERRULE_REAL32; dtype <= FERRULE_COMPLEX128; dtype++) {
    size_t size = sizes[dtype];
    _Alignas(16) unsigned char x[32] = {0}, y[32];
    memset(x, 1, size);
    int64_t two = 2;
    OK(forward(flip, describe(x, dtype, 1, &two), describe(y, dtype, 1, &two)));
    CHECK(memcmp(y, x + size, size) == 0 && memcmp(y + size, x, size) == 0);
  }
  OK(ferrule_model_release(&flip));
}

static void optional_and_scalar_parameters_are_filled(void) {
  ferrule_model net = load("options.pt");
  double x = 3, shift = 1, scale = 0.5, y;
  int32_t times = 4;
  uint8_t yes = 1;
  ferrule_array output = ARRAY(&y, REAL64, 1);
  ferrule_array inputs[] = {ARRAY(&x, REAL64, 1), ARRAY(&shift, REAL64, 1), SCALAR(&times, INT32),
                            SCALAR(&scale, REAL64), SCALAR(&yes, BOOL)};
  const double expected[] = {6, 7, 13, 7, -7};
  for (int count = 1; count <= 5; count++) {
    OK(ferrule_model_forward(net, inputs, count, &output, 1));
    CHECK(y == expected[count - 1]);
  }
  OK(ferrule_model_forward(net, (ferrule_array[]){keyed("times", inputs[2]), inputs[0]}, 2, &output,
                           1));
  CHECK(y == 12);
  FAILS(ferrule_model_forward(net, (ferrule_array[]){inputs[0], keyed("times", inputs[3])}, 2,
                              &output, 1),
        DTYPE, "\"times\" is an int");
  OK(ferrule_model_release(&net));
}

static void a_repeated_call_sees_new_values(void) {
  ferrule_model net = load_on("options.pt", "torch", 0);
  double x, y, scale;
  float narrow_x;
  ferrule_array inputs[] = {ARRAY(&x, REAL64, 1), keyed("scale", SCALAR(&scale, REAL64))};
  ferrule_model dense = load_on("dense.pt", "torch", 0);
  double wide[] = {0, 0, 0}, result[2];
  for (int step = 1; step <= 3; step++) {
    x = scale = wide[0] = narrow_x = (float)step;
    ferrule_array output = ARRAY(&y, REAL64, 1);
    CHECK(!forward(net, inputs[0], output) && y == 2 * step);
    CHECK(!ferrule_model_forward(net, inputs, 2, &output, 1) && y == 2 * step * step);
    CHECK(!forward(net, ARRAY(&narrow_x, REAL32, 1), output) && y == 2 * step);
    OK(forward(dense, ARRAY(wide, REAL64, 3), ARRAY(result, REAL64, 2)));
    CHECK(result[1] == step);
    OK(ferrule_model_freeze(net, NULL));
  }
  OK(ferrule_model_release(&net));
  OK(ferrule_model_release(&dense));
}

static void tuples_and_lists_go_in_and_come_out_flat(void) {
  ferrule_model net = load("containers.pt");
  float x[] = {9, 2, 1, 10, 100, 7}, y[3];
  int64_t terms;
  ferrule_array inputs[6], outputs[4];
  for (int i = 0; i < 6; i++) inputs[i] = ARRAY(&x[i], REAL32, 1);
  for (int i = 0; i < 3; i++) outputs[i] = ARRAY(&y[i], REAL32, 1);
  outputs[3] = SCALAR(&terms, INT64);
  OK(ferrule_model_forward(net, inputs, 6, outputs, 4));
  CHECK(y[0] == 7 && y[1] == 111 && y[2] == 14 && terms == 3);
  outputs[0].key = "output_1_0";
  OK(ferrule_model_forward(net, inputs, 6, outputs, 1));
  CHECK(y[0] == 14);
  OK(ferrule_model_release(&net));
}

static void outputs_may_overlap_inputs(void) {
  ferrule_model swap = load("swap.pt");
  float a[] = {1, 2}, b[] = {3, 4};
  ferrule_array both[] = {ARRAY(a, REAL32, 2), ARRAY(b, REAL32, 2)};
  OK(ferrule_model_forward(swap, both, 2, both, 2));
  CHECK(a[0] == 3 && a[1] == 4 && b[0] == 1 && b[1] == 2);
  OK(ferrule_model_release(&swap));
}

static void inputs_are_neither_changed_nor_kept(void) {
  ferrule_model decrement = load("decrement.pt"), previous = load("previous.pt");
  float x[] = {5, 6}, y[2];
  OK(forward(decrement, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  CHECK(x[0] == 5 && y[0] == 4);
  OK(forward(previous, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  x[0] = 50;
  OK(forward(previous, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  CHECK(y[0] == 5);
  OK(ferrule_model_release(&decrement));
  OK(ferrule_model_release(&previous));
}

static void a_refused_call_does_not_advance_state(void) {
  ferrule_model sum = load("running_sum.pt");
  float x[] = {1, 2}, y[3];
  OK(forward(sum, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  FAILS(forward(sum, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 3)), SHAPE, "(3)");
  OK(forward(sum, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  CHECK(y[0] == 2 && y[1] == 4);
  OK(ferrule_model_release(&sum));
}

static void *add_ones(void *model) {
  float x[] = {1, 1}, y[2];
  for (int call = 0; call < 200; call++) {
    OK(forward(*(ferrule_model *)model, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  }
  return NULL;
}

static void calls_to_a_model_with_state_take_turns(void) {
  ferrule_model sum = load("running_sum.pt");
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, add_ones, &sum);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  float x[] = {0, 0}, y[2];
  OK(forward(sum, ARRAY(x, REAL32, 2), ARRAY(y, REAL32, 2)));
  CHECK(y[0] == 800);
  OK(ferrule_model_release(&sum));
}

static double item(ferrule_dict dict, const char *key) {
  ferrule_tensor tensor = {0};
  double value;
  OK(ferrule_dict_get(dict, key, &tensor));
  OK(ferrule_tensor_item(tensor, &value));
  OK(ferrule_tensor_release(&tensor));
  return value;
}

static void dicts_go_in_and_come_out(void) {
  ferrule_model net = load("keyed.pt");
  double a = 3, b = 4;
  ferrule_tensor first = borrow(ARRAY(&a, REAL64, 1), 0), second = borrow(ARRAY(&b, REAL64, 1), 0);
  ferrule_dict inputs = {0}, results = {0}, clone = {0};
  OK(ferrule_dict_create(&inputs));
  OK(ferrule_dict_create(&results));
  OK(ferrule_dict_insert(inputs, "a", first, 0));
  FAILS(ferrule_model_call(net, NULL, NULL, 0, inputs, results), KEY, "key \"b\", but got \"a\"");
  OK(ferrule_dict_insert(inputs, "b", first, 0));
  OK(ferrule_dict_insert(inputs, "b", second, 1));
  OK(ferrule_dict_insert(inputs, "a", second, 0));
  OK(ferrule_tensor_release(&second));
  OK(ferrule_model_call(net, NULL, NULL, 0, inputs, results));
  OK(ferrule_dict_clone(results, &clone));
  b = 10;
  OK(ferrule_model_call(net, NULL, NULL, 0, inputs, results));
  CHECK(item(clone, "product") == 12 && item(results, "product") == 30);
  int64_t size;
  const char *key;
  OK(ferrule_dict_size(results, &size));
  OK(ferrule_dict_key(results, 1, &key, NULL));
  CHECK(size == 3 && strcmp(key, "product") == 0);
  FAILS(ferrule_dict_key(results, 3, &key, NULL), ARGUMENT, "3 entries");
  FAILS(ferrule_dict_get(results, "force", &second), KEY, "\"sum\", \"product\", \"a\"");
  OK(ferrule_tensor_release(&first));
  OK(ferrule_dict_release(&inputs));
  OK(ferrule_dict_release(&results));
  OK(ferrule_dict_release(&clone));
  OK(ferrule_model_release(&net));
}

static void autograd_leaves_the_native_engine_and_accumulates(void) {
  ferrule_model net = load("dense.pt");
  float x[] = {5, 1, 0}, outer[] = {1, 10}, found[3];
  ferrule_tensor input = borrow(ARRAY(x, REAL32, 1, 3), 0), output = {0}, gradient = {0};
  ferrule_tensor seed = borrow(ARRAY(outer, REAL32, 1, 2), 0);
  ferrule_dict results = {0};
  OK(ferrule_dict_create(&results));
  OK(ferrule_model_call(net, NULL, &input, 1, (ferrule_dict){0}, results));
  OK(ferrule_dict_get(results, "output", &output));
  CHECK(has_fact(net, "engine", "native"));
  FAILS(ferrule_tensor_backward(output, seed, 0), ARGUMENT, "requires_grad on an input");

  OK(ferrule_tensor_detach(input, NULL, 1, &input));
  FAILS(ferrule_tensor_gradient(input, &gradient), ARGUMENT, "no gradient");
  OK(ferrule_model_call(net, NULL, &input, 1, (ferrule_dict){0}, results));
  OK(ferrule_dict_get(results, "output", &output));
  CHECK(has_fact(net, "engine", "torch"));
  FAILS(ferrule_tensor_backward(output, (ferrule_tensor){0}, 0), SHAPE, "outer gradient");
  OK(ferrule_tensor_backward(output, seed, 1));
  OK(ferrule_tensor_weighted_sum(output, seed, &output));
  OK(ferrule_tensor_backward(output, (ferrule_tensor){0}, 0));
  OK(ferrule_tensor_gradient(input, &gradient));
  ferrule_array target = ARRAY(found, REAL32, 1, 3);
  OK(ferrule_tensor_read(gradient, &target));
  CHECK(found[0] == 22 && found[1] == -16 && found[2] == 6);

  ferrule_array array = ARRAY(x, REAL32, 1, 3), weights = ARRAY(outer, REAL32, 1, 2);
  OK(ferrule_model_gradient(net, &array, 1, &weights, 1, &target, 1));
  CHECK(found[0] == 11 && found[1] == -8 && found[2] == 3);
  FAILS(ferrule_model_gradient(net, &array, 1, &array, 1, &target, 1), SHAPE, "weight 1");
  ferrule_tensor tensors[] = {input, output, gradient, seed};
  for (int i = 0; i < 4; i++) OK(ferrule_tensor_release(&tensors[i]));
  OK(ferrule_dict_release(&results));
  OK(ferrule_model_release(&net));
}

static void a_copy_is_independent_and_reuses_its_memory(void) {
  double x[] = {1, 2, 3, 4};
  ferrule_array source = ARRAY(x, REAL64, 2, 2), first, second;
  ferrule_tensor tensor = {0}, part = {0};
  OK(ferrule_tensor_copy(&source, 0, &tensor));
  OK(ferrule_tensor_describe(tensor, &first));
  x[3] = 40;
  CHECK(((double *)first.data)[3] == 4);
  OK(ferrule_tensor_copy(&source, 0, &tensor));
  OK(ferrule_tensor_describe(tensor, &second));
  CHECK(second.data == first.data);
  OK(ferrule_tensor_narrow(tensor, 1, 1, 1, &part));
  FAILS(ferrule_tensor_narrow(tensor, 1, 1, 2, &part), SHAPE, "no 2 entries");
  FAILS(ferrule_tensor_expand(tensor, 0, 3, &part), SHAPE, "size 1");
  x[3] = 400;
  OK(ferrule_tensor_copy(&source, 0, &tensor));
  OK(ferrule_tensor_release(&tensor));
  OK(ferrule_tensor_expand(part, 1, 2, &part));
  OK(ferrule_tensor_to_host(part, &part));
  OK(ferrule_tensor_describe(part, &first));
  CHECK(memcmp(first.data, (double[]){2, 2, 40, 40}, sizeof x) == 0);
  OK(ferrule_tensor_release(&part));
}

static void attributes_metadata_and_methods_survive_freezing(void) {
  ferrule_model net = load("described.pt");
  OK(ferrule_model_freeze(net, "cube"));
  OK(ferrule_model_freeze(net, NULL));
  FAILS(ferrule_model_freeze(net, "square"), KEY, "\"cube\"");
  double x = 2, real;
  ferrule_array input = ARRAY(&x, REAL64, 1), output = ARRAY(&real, REAL64, 1);
  OK(ferrule_model_forward_method(net, "cube", &input, 1, &output, 1));
  CHECK(real == 8);
  int64_t whole;
  const char *text;
  CHECK(!ferrule_model_attribute_int(net, "levels", &whole) && whole == 61);
  CHECK(!ferrule_model_attribute_int(net, "periodic", &whole) && whole == 1);
  CHECK(!ferrule_model_attribute_real(net, "cutoff", &real) && real == 4.5);
  CHECK(!ferrule_model_attribute_text(net, "title", -1, &text, NULL) && !strcmp(text, "água"));
  CHECK(!ferrule_model_attribute_length(net, "species", &whole) && whole == 2);
  CHECK(!ferrule_model_attribute_text(net, "species", 1, &text, NULL) && !strcmp(text, "O"));
  FAILS(ferrule_model_attribute_int(net, "cutoff", &whole), DTYPE, "float");
  FAILS(ferrule_model_attribute_int(net, "height", &whole), KEY, "\"levels\"");
  ferrule_tensor tensor = {0};
  ferrule_array array;
  OK(ferrule_model_attribute_tensor(net, "inner.0.weight", &tensor));
  CHECK(!ferrule_tensor_describe(tensor, &array) && ((float *)array.data)[2] == 3);
  OK(ferrule_model_attribute_tensor(net, "sizes", &tensor));
  CHECK(!ferrule_tensor_describe(tensor, &array) && ((int64_t *)array.data)[1] == 5);
  OK(ferrule_model_metadata(net, "binary", &text, &whole));
  CHECK(whole == 3 && memcmp(text, "a\0\xff", 3) == 0);
  CHECK(!ferrule_file_metadata("described.pt", "units", &text, NULL) && !strcmp(text, "K/s"));
  FAILS(ferrule_model_metadata(net, "author", &text, NULL), KEY, "\"units\"");
  OK(ferrule_tensor_release(&tensor));
  OK(ferrule_model_release(&net));
}

static void bad_handles_are_errors(void) {
  float x[3] = {0};
  ferrule_array array = ARRAY(x, REAL32, 3);
  ferrule_tensor tensor = borrow(array, 0), copy = tensor;
  FAILS(forward((ferrule_model){0}, array, array), HANDLE, "null. Load the model");
  FAILS(forward((ferrule_model){tensor.id}, array, array), HANDLE, "tensor handle was passed");
  FAILS(forward((ferrule_model){0xDEADBEEFDEADBEEF}, array, array), HANDLE, "did not come from");
  FAILS(ferrule_dict_release(&(ferrule_dict){tensor.id}), HANDLE, "a dict is expected");
  OK(ferrule_tensor_release(&tensor));
  OK(ferrule_tensor_release(&tensor));
  tensor = borrow(array, 0); /* in the slot that `copy` names */
  FAILS(ferrule_tensor_describe(copy, &array), HANDLE, "stale");
  FAILS(ferrule_tensor_release(&copy), HANDLE, "stale");
  OK(ferrule_tensor_release(&tensor));
}

static void step(ferrule_model model, ferrule_tensor *tensor, ferrule_dict results, int handles) {
  float x[] = {1, 2, 3}, y[2];
  ferrule_array input = ARRAY(x, REAL32, 1, 3);
  OK(forward(model, input, ARRAY(y, REAL32, 1, 2)));
  if (!handles) return;
  OK(ferrule_tensor_borrow(&input, 0, tensor));
  OK(ferrule_model_call(model, NULL, tensor, 1, (ferrule_dict){0}, results));
  OK(ferrule_dict_get(results, "output", tensor));
}

static void a_time_loop_does_not_grow(void) {
  const int calls[] = {1000000, 100000};
  for (int engine = 0; engine < 2; engine++) {
    ferrule_model net = load_on("dense.pt", engines[engine], 1);
    ferrule_tensor tensor = {0};
    ferrule_dict results = {0};
    OK(ferrule_dict_create(&results));
    for (int call = 0; call < 8000; call++) step(net, &tensor, results, 1);
    long memory = resident_kilobytes();
    int64_t handles = live_handles();
    for (int call = 0; call < calls[engine]; call++) step(net, &tensor, results, call % 4 == 0);
    CHECK(resident_kilobytes() - memory < 512 && live_handles() == handles);
    OK(ferrule_tensor_release(&tensor));
    OK(ferrule_dict_release(&results));
    OK(ferrule_model_release(&net));
  }
}

static void no_handle_is_left(void) { CHECK(live_handles() == 0); }

int main(void) {
  CASE(both_engines_give_the_closed_form);
  CASE(a_refused_call_leaves_the_output_and_the_model_usable);
  CASE(a_wrong_input_shape_shows_what_the_model_takes);
  CASE(impossible_descriptors_are_refused);
  CASE(bad_load_options_say_what_is_allowed);
  CASE(every_dtype_goes_through_unchanged);
  CASE(optional_and_scalar_parameters_are_filled);
  CASE(a_repeated_call_sees_new_values);
  CASE(tuples_and_lists_go_in_and_come_out_flat);
  CASE(outputs_may_overlap_inputs);
  CASE(inputs_are_neither_changed_nor_kept);
  CASE(a_refused_call_does_not_advance_state);
  CASE(calls_to_a_model_with_state_take_turns);
  CASE(dicts_go_in_and_come_out);
  CASE(autograd_leaves_the_native_engine_and_accumulates);
  CASE(a_copy_is_independent_and_reuses_its_memory);
  CASE(attributes_metadata_and_methods_survive_freezing);
  CASE(bad_handles_are_errors);
  CASE(a_time_loop_does_not_grow);
  CASE(no_handle_is_left);
  return 0;
}
