// The C++ wrapper, run in the folder of the models in support/models.py.
#include <ferrule.hpp>
#include <iostream>

#define CHECK(condition) \
  if (!(condition)) throw std::logic_error(#condition)

using ferrule::view;

template <class Action>
ferrule_status status_of(Action action) {
  try {
    action();
  } catch (const ferrule::Error &error) {
    return error.status();
  }
  return FERRULE_OK;
}

static void use_every_handle() {
  ferrule::Model net("described.pt"), moved;
  const std::vector<double> x{5, 1, 0};
  std::vector<double> y(2), slope(3), weights{1, 0};
  moved = std::move(net);
  CHECK(!net && moved);
  moved.forward(view(x, {1, 3}), view(y, {1, 2}));
  CHECK(y[0] == 8 * 4.5 && y[1] == 4 * 4.5);
  moved.gradient({view(x, {1, 3})}, {view(weights, {1, 2})}, {view(slope, {1, 3})});
  CHECK(slope[2] == 3 * 4.5);
  std::vector<double> direction{0, 0, 2}, change(2), matrix(6), beside(2);
  moved.tangent({view(x, {1, 3})}, {view(direction, {1, 3})}, {view(change, {1, 2})});
  moved.jacobian({view(x, {1, 3})}, {view(matrix, {1, 2, 3})}, {view(beside, {1, 2})});
  CHECK(change[0] == 2 * 3 * 4.5 && matrix[2] == 3 * 4.5 && beside == y);
  CHECK(moved.attribute<int64_t>("levels") == 61 && moved.attribute<double>("cutoff") == 4.5);
  CHECK(moved.attribute<std::string>("title") == "água" && moved.metadata("binary").size() == 3);
  CHECK((moved.attribute<ferrule::Tensor>("grid").shape() == std::vector<int64_t>{2, 3}));
  CHECK(status_of([&] { net.engine(); }) == FERRULE_ERROR_HANDLE);
  CHECK(status_of([&] { view(y, {3}); }) == FERRULE_ERROR_SHAPE);
  CHECK(status_of([&] { ferrule::Model("absent.pt"); }) == FERRULE_ERROR_FILE);

  double a = 3, b = 4, sum;
  ferrule::Model keyed("keyed.pt");
  keyed.forward({view(&a, {}, "a"), view(&b, {}, "b")}, {view(&sum, {}, "sum")});
  CHECK(sum == 7);
  ferrule::Dict inputs;
  auto leaf = ferrule::Tensor::borrow(view(&a, {}), true);
  inputs.set("a", leaf);
  inputs.set("b", ferrule::Tensor::copy(view(&b, {})));
  auto results = keyed.call(inputs);
  CHECK(results.keys().at(1) == "product");
  results.at("product").backward();
  CHECK(leaf.gradient().item() == 4);
}

int main() {
  use_every_handle();
  int64_t handles;
  ferrule::check(ferrule_handle_count(&handles));
  std::cout << handles << " handles left\n";
}
