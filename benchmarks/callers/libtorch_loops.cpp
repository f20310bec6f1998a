// The loops of ftorch_loops.f90, with its arguments and its output.
#include <torch/csrc/jit/serialization/import.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include <chrono>
#include <cstdio>

int main(int, char **arguments) {
  constexpr int steps = 10, batch = 16, features = 8;
  const std::string loop = arguments[1];
  auto counts = torch::arange(1, batch * features + 1, torch::kFloat).view({features, batch}).t();
  torch::Tensor x = counts.sin(), truth = counts.cos();
  torch::Tensor y = torch::empty_like(x), loss_value = torch::empty({1});
  torch::jit::Module model;
  std::vector<torch::Tensor> weights;
  if (loop == "tensors") {
    weights.push_back(torch::ones_like(x).requires_grad_());
  } else {
    model = torch::jit::load(arguments[2]);
    model.train();
    for (const auto &weight : model.parameters()) weights.push_back(weight);
  }
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (loop == "adam") {
    optimizer = std::make_unique<torch::optim::Adam>(weights);
  } else {
    optimizer = std::make_unique<torch::optim::SGD>(weights, 0.1);
  }

  double best = 1e9;
  for (int round = 0; round < std::atoi(arguments[3]); round++) {
    auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; step++) {
      optimizer->zero_grad();
      // As in FTorch, the results land in the caller's arrays.
      torch::Tensor output = y.detach(), loss = loss_value.detach();
      if (loop == "tensors") {
        output.copy_(x * weights[0]);
        loss.copy_((output - truth).pow(2).mean());
      } else {
        output.copy_(model.forward({x}).toTensor());
        loss.copy_(torch::mse_loss(output, truth));
      }
      loss.backward();
      optimizer->step();
    }
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count() / steps);
    if (round == 9) std::printf("%.8g\n", loss_value.item<float>());
  }
  std::printf("%g\n", best);
}
