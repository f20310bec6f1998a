/* Stands where CP2K's wrapper of libtorch does: a library that the dynamic linker finds after a
 * preloaded one. Each function only says that it was not replaced. */
#include <stdio.h>
#include <stdlib.h>

#define OWN(name) \
  void torch_c_##name(void) { puts("CP2K's own " #name), exit(3); }

/* clang-format off */
OWN(tensor_from_array_int64) OWN(tensor_from_array_double) OWN(tensor_reset_from_array_double)
OWN(tensor_data_ptr_double) OWN(tensor_expand_dim) OWN(tensor_narrow) OWN(tensor_backward)
OWN(tensor_backward_scalar) OWN(tensor_release) OWN(tensor_grad) OWN(tensor_to_device_leaf)
OWN(tensor_weighted_sum) OWN(tensor_item_double) OWN(dict_create) OWN(dict_clone)
OWN(dict_release) OWN(dict_insert) OWN(dict_get) OWN(model_load) OWN(model_read_metadata)
OWN(free_string) OWN(model_forward) OWN(model_freeze) OWN(model_release) OWN(model_get_attr_int64)
OWN(model_get_attr_double) OWN(model_get_attr_list_size) OWN(model_get_attr_string)
OWN(model_get_attr_strlist) OWN(allow_tf32)

#ifdef LATER_RELEASE
OWN(tensor_yet_unheard_of)
#endif
