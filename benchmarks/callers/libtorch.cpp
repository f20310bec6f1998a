// The libtorch baseline: wrap the arrays once, call forward and copy the result out, as FTorch
// does. A potential is frozen and fused with CP2K's settings. With BASELINE_OPTIMIZES set, another
// model is frozen and optimised for inference.
#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include "baseline.h"

using Arrays = std::vector<std::pair<std::string, at::Tensor>>;

struct baseline {
  torch::jit::Module module;
  bool is_potential;
  Arrays inputs, outputs;
};

baseline *baseline_open(const char *path, int32_t threads, int32_t is_potential) {
  at::set_num_threads(threads);
  torch::jit::Module module = torch::jit::load(path, at::Device(at::kCPU));
  module.eval();
  if (is_potential) {
    torch::jit::FusionStrategy strategy = {{torch::jit::FusionBehavior::DYNAMIC, 10}};
    torch::jit::setFusionStrategy(strategy);
    module = torch::jit::freeze(module);
  } else if (std::getenv("BASELINE_OPTIMIZES")) {
    module = torch::jit::optimize_for_inference(module);
  }
  return new baseline{module, is_potential != 0, {}, {}};
}

void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape) {
  const std::string name = dtype;
  const auto type = name == "float32" ? at::kFloat : name == "float64" ? at::kDouble : at::kLong;
  Arrays &arrays = is_output ? self->outputs : self->inputs;
  arrays.resize(index);
  arrays.emplace_back(key, at::from_blob(data, at::IntArrayRef(shape, rank), type));
}

static void call_potential(baseline *self) {
  c10::Dict<std::string, at::Tensor> inputs;
  for (const auto &[key, tensor] : self->inputs) inputs.insert(key, tensor.detach());
  const auto results = self->module.forward({inputs}).toGenericDict();
  for (const auto &[key, tensor] : self->outputs) tensor.copy_(results.at(key).toTensor().detach());
}

void baseline_call(baseline *self) {
  if (self->is_potential) return call_potential(self);
  at::NoGradGuard no_gradients;
  std::vector<c10::IValue> inputs;
  for (const auto &input : self->inputs) inputs.emplace_back(input.second);
  self->outputs[0].second.copy_(self->module.forward(std::move(inputs)).toTensor());
}
