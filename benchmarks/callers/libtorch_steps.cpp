// Steps of Adam on mean square error. Its arguments are a TorchScript file, the number of steps,
// and a file of real32 values with its shape, such as "16,8", for the input and for the target.
// It prints the loss of the second step, and the seconds of the fastest.
#include <torch/csrc/jit/serialization/import.h>
#include <torch/optim/adam.h>

#include <chrono>
#include <cstdio>
#include <sstream>

static torch::Tensor read_array(const char *path, const char *extents) {
  std::vector<int64_t> shape;
  std::istringstream text(extents);
  for (std::string extent; std::getline(text, extent, ',');) shape.push_back(std::stol(extent));
  return torch::from_file(path, false, c10::multiply_integers(shape), torch::kFloat)
      .view(shape)
      .clone();
}

int main(int, char **arguments) {
  torch::jit::Module model = torch::jit::load(arguments[1]);
  model.train();
  std::vector<torch::Tensor> weights;
  for (const auto &weight : model.parameters()) weights.push_back(weight);
  torch::optim::Adam optimizer(weights);
  const torch::Tensor x = read_array(arguments[3], arguments[4]);
  const torch::Tensor truth = read_array(arguments[5], arguments[6]);

  double best = 1e9;
  for (int step = 0; step < std::atoi(arguments[2]); step++) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    const torch::Tensor loss = torch::mse_loss(model.forward({x}).toTensor(), truth);
    loss.backward();
    optimizer.step();
    const float value = loss.item<float>();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
    if (step == 1) std::printf("%.8g\n", value);
  }
  std::printf("%g\n", best);
}
