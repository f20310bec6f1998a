// Derivatives by libtorch's autograd, with the weights held fixed. The key of the output says
// which: "gradient", "tangent" (in torch's forward mode where the layers have one) or "jacobian".
#include <ATen/Parallel.h>
#include <ATen/ops/_make_dual.h>
#include <ATen/ops/_unpack_dual.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include "baseline.h"

using torch::autograd::grad;

struct baseline {
  torch::jit::Module module;
  at::Tensor x, seed, found;
  std::string verb;
  bool has_forward_mode = true;
};

baseline *baseline_open(const char *path, int32_t threads, int32_t) {
  at::set_num_threads(threads);
  torch::jit::Module module = torch::jit::load(path, at::Device(at::kCPU));
  module.eval();
  for (at::Tensor weight : module.parameters()) weight.requires_grad_(false);
  return new baseline{module, {}, {}, {}, {}};
}

void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape) {
  const auto type = std::string(dtype) == "float32" ? at::kFloat : at::kDouble;
  at::Tensor &tensor = is_output ? self->found : index ? self->seed : self->x;
  tensor = at::from_blob(data, at::IntArrayRef(shape, rank), type);
  if (is_output) self->verb = key;
}

static bool in_forward_mode(baseline *self) {
  const int64_t level = torch::autograd::forward_ad::enter_dual_level();
  try {
    at::Tensor y = self->module.forward({at::_make_dual(self->x, self->seed, level)}).toTensor();
    self->found.copy_(std::get<1>(at::_unpack_dual(y, level)));
  } catch (const std::exception &) {
    self->has_forward_mode = false;
  }
  torch::autograd::forward_ad::exit_dual_level(level);
  return self->has_forward_mode;
}

void baseline_call(baseline *self) {
  if (self->verb == "tangent" && self->has_forward_mode && in_forward_mode(self)) return;
  at::Tensor x = self->x.detach().requires_grad_(true);
  at::Tensor y = self->module.forward({x}).toTensor();
  if (self->verb == "gradient") {
    self->found.copy_(grad({y}, {x}, {self->seed})[0]);
  } else if (self->verb == "tangent") {
    at::Tensor weights = at::zeros_like(y).requires_grad_(true);
    self->found.copy_(grad(grad({y}, {x}, {weights}, true, true), {weights}, {self->seed})[0]);
  } else {
    for (int64_t result = 0; result < y.size(1); result++) {
      at::Tensor unit = at::zeros_like(y);
      unit.select(1, result).fill_(1);
      self->found.select(2, result).copy_(grad({y}, {x}, {unit}, true)[0]);
    }
  }
}
