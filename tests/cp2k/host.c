/* Calls the C functions under CP2K's torch_api as CP2K does, and knows nothing of Ferrule.
 * Usage: host CASE MODEL [ignored...] */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef void *handle;
void torch_c_tensor_from_array_int64(handle *, bool, int, const int64_t *, int64_t *);
void torch_c_tensor_from_array_double(handle *, bool, int, const int64_t *, double *);
void torch_c_tensor_reset_from_array_double(handle *, bool, int, const int64_t *, double *);
void torch_c_tensor_data_ptr_double(handle, int, int64_t *, double **);
void torch_c_tensor_expand_dim(handle, int64_t, int64_t, handle *);
void torch_c_tensor_narrow(handle, int64_t, int64_t, int64_t, handle *);
void torch_c_tensor_backward(handle, handle);
void torch_c_tensor_backward_scalar(handle);
void torch_c_tensor_release(handle);
void torch_c_tensor_grad(handle, handle *);
void torch_c_tensor_to_device_leaf(handle *, bool);
void torch_c_tensor_weighted_sum(handle, handle, handle *);
double torch_c_tensor_item_double(handle);
void torch_c_dict_create(handle *);
void torch_c_dict_clone(handle, handle *);
void torch_c_dict_release(handle);
void torch_c_dict_insert(handle, const char *, handle);
void torch_c_dict_get(handle, const char *, handle *);
void torch_c_model_load(handle *, const char *);
void torch_c_model_read_metadata(const char *, const char *, char **, int *);
void torch_c_free_string(char *);
void torch_c_model_forward(handle, handle, handle);
void torch_c_model_freeze(handle);
void torch_c_model_release(handle);
void torch_c_model_get_attr_int64(handle, const char *, int64_t *);
void torch_c_model_get_attr_double(handle, const char *, double *);
void torch_c_model_get_attr_list_size(handle, const char *, int *);
void torch_c_model_get_attr_string(handle, const char *, char *);
void torch_c_model_get_attr_strlist(handle, const char *, int, char *);
void torch_c_allow_tf32(bool);

#define SIZES(...) \
  (const int64_t[]) { __VA_ARGS__ }

static void print(handle tensor, int rank) {
  int64_t sizes[4], count = 1;
  double *values;
  torch_c_tensor_data_ptr_double(tensor, rank, sizes, &values);
  for (int i = 0; i < rank; i++) count *= sizes[i];
  for (int i = 0; i < count; i++) printf("%.17g ", values[i]);
  puts("");
  torch_c_tensor_release(tensor);
}

static void insert(handle dict, const char *key, handle *tensor) {
  torch_c_dict_insert(dict, key, *tensor);
  torch_c_tensor_release(*tensor); /* the next call finds the stale handle in the variable */
}

static void read_cutoff(const char *path) {
  char *cutoff;
  int length;
  torch_c_model_read_metadata(path, "r_max", &cutoff, &length);
  printf("%.*s\n", length, cutoff);
  torch_c_free_string(cutoff);
}

/* Two atoms move apart. Some results are first read after the inputs have changed and the model is
 * gone. */
static void dynamics(const char *path) {
  handle model, tensor, inputs, outputs = NULL;
  double positions[6] = {0}, shifts[6] = {0}, cell[9] = {9, 0, 0, 0, 9, 0, 0, 0, 9};
  int64_t edges[] = {0, 1, 1, 0}, types[] = {0, 1};
  torch_c_allow_tf32(false);
  torch_c_model_load(&model, path);
  torch_c_model_freeze(model);
  for (int step = 1; step <= 3; step++) {
    positions[3] = step;
    if (outputs) torch_c_dict_release(outputs);
    torch_c_dict_create(&inputs);
    torch_c_dict_create(&outputs);
    torch_c_tensor_from_array_double(&tensor, false, 2, SIZES(2, 3), positions);
    insert(inputs, "pos", &tensor);
    torch_c_tensor_from_array_int64(&tensor, false, 2, SIZES(2, 2), edges);
    insert(inputs, "edge_index", &tensor);
    torch_c_tensor_from_array_double(&tensor, false, 2, SIZES(2, 3), shifts);
    insert(inputs, "edge_cell_shift", &tensor);
    torch_c_tensor_from_array_double(&tensor, false, 2, SIZES(3, 3), cell);
    insert(inputs, "cell", &tensor);
    torch_c_tensor_from_array_int64(&tensor, false, 1, SIZES(2), types);
    insert(inputs, "atom_types", &tensor);
    torch_c_model_forward(model, inputs, outputs);
    torch_c_dict_release(inputs);
    torch_c_dict_get(outputs, "atomic_energy", &tensor);
    print(tensor, 2);
  }
  positions[3] = 100;
  torch_c_model_release(model);
  torch_c_dict_get(outputs, "forces", &tensor);
  print(tensor, 2);
  torch_c_dict_get(outputs, "virial", &tensor);
  print(tensor, 3);
  torch_c_dict_release(outputs);
  puts(dlsym(RTLD_DEFAULT, "Py_IsInitialized") ? "Python" : "no Python");
}

static void attributes(const char *path) {
  handle model;
  int64_t levels;
  double stiffness;
  int count;
  char name[80], element[80];
  memset(name, ' ', 80), memset(element, ' ', 80);
  torch_c_model_load(&model, path);
  torch_c_model_get_attr_int64(model, "levels", &levels);
  torch_c_model_get_attr_double(model, "stiffness", &stiffness);
  torch_c_model_get_attr_list_size(model, "elements", &count);
  torch_c_model_get_attr_string(model, "label", name);
  torch_c_model_get_attr_strlist(model, "elements", 1, element);
  printf("%d %g %d [%.8s] [%.3s]\n", (int)levels, stiffness, count, name, element);
  torch_c_model_release(model);
}

static void gradients(void) {
  handle x = NULL, row, rows, weights, sum, gradient, dict, copy;
  double values[] = {1, 2, 3, 4}, factors[] = {1, 10, 100, 1000};
  torch_c_tensor_reset_from_array_double(&x, false, 2, SIZES(2, 2), values);
  torch_c_tensor_to_device_leaf(&x, true);
  torch_c_tensor_narrow(x, 0, 1, 1, &row);
  torch_c_tensor_expand_dim(row, 0, 2, &rows);
  torch_c_dict_create(&dict);
  torch_c_dict_insert(dict, "rows", rows);
  torch_c_dict_clone(dict, &copy);
  torch_c_dict_get(copy, "rows", &rows);
  torch_c_tensor_from_array_double(&weights, false, 2, SIZES(2, 2), factors);
  torch_c_tensor_weighted_sum(rows, weights, &sum);
  printf("%g\n", torch_c_tensor_item_double(sum));
  torch_c_tensor_backward_scalar(sum);
  torch_c_tensor_backward(x, weights);
  torch_c_tensor_grad(x, &gradient);
  print(gradient, 2);
}

int main(int count, char **words) {
  if (count < 3) return 2;
  if (!strcmp(words[1], "dynamics")) read_cutoff(words[2]), dynamics(words[2]);
  if (!strcmp(words[1], "steps")) dynamics(words[2]);
  if (!strcmp(words[1], "attributes")) attributes(words[2]);
  if (!strcmp(words[1], "gradients")) gradients();
}
