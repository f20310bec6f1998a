/* The OpenVINO baseline, through its C interface: tuned for latency, held to float32, and with
 * inputs and outputs bound to the caller's arrays once. A call is one inference. */
#include <openvino/c/openvino.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "baseline.h"

struct baseline {
  ov_compiled_model_t *model;
  ov_infer_request_t *request;
};

static ov_core_t *core;

static void require(ov_status_e status) {
  if (status == OK) return;
  fprintf(stderr, "OpenVINO: %s\n", ov_get_last_err_msg());
  exit(1);
}

baseline *baseline_open(const char *path, int32_t threads, int32_t is_potential) {
  (void)is_potential;
  if (!core) require(ov_core_create(&core));
  baseline *self = malloc(sizeof *self);
  char count[16];
  snprintf(count, sizeof count, "%d", threads);
  /* Unless told, it computes in bfloat16 where the CPU has that. The last two words tell it. */
  const size_t words = getenv("BASELINE_ROUNDS") ? 4 : 6;
  require(ov_core_compile_model_from_file(core, path, "CPU", words, &self->model,
                                          ov_property_key_hint_performance_mode, "LATENCY",
                                          ov_property_key_inference_num_threads, count,
                                          ov_property_key_hint_inference_precision, "f32"));
  require(ov_compiled_model_create_infer_request(self->model, &self->request));
  return self;
}

void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape) {
  (void)is_output, (void)index;
  ov_element_type_e type = !strcmp(dtype, "float32") ? F32 : !strcmp(dtype, "int64") ? I64 : F64;
  ov_shape_t extents = {rank, (int64_t *)shape};
  ov_tensor_t *tensor;
  require(ov_tensor_create_from_host_ptr(type, extents, data, &tensor));
  require(ov_infer_request_set_tensor(self->request, key, tensor));
  ov_tensor_free(tensor);
}

void baseline_call(baseline *self) { require(ov_infer_request_infer(self->request)); }
