// Ferrule for C++17: handles that release themselves, and failures as exceptions.
// ferrule.h documents each call. `handle()` gives the C handle, for calls that have no method here.
#ifndef FERRULE_HPP
#define FERRULE_HPP

#include <complex>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferrule.h"

namespace ferrule {

class Error : public std::runtime_error {
 public:
  Error(ferrule_status status, const std::string &message)
      : std::runtime_error(message), status_(status) {}
  ferrule_status status() const noexcept { return status_; }

 private:
  ferrule_status status_;
};

// Throws the failure, if any, that a C function has just returned.
inline void check(ferrule_status status) {
  if (status != FERRULE_OK) throw Error(status, ferrule_error_message());
}

namespace detail {

template <class T>
constexpr int32_t dtype() {
  constexpr bool is_signed_integer = std::is_integral_v<T> && std::is_signed_v<T>;
  if constexpr (std::is_same_v<T, float>) return FERRULE_REAL32;
  if constexpr (std::is_same_v<T, double>) return FERRULE_REAL64;
  if constexpr (std::is_same_v<T, bool>) return FERRULE_BOOL;
  if constexpr (std::is_same_v<T, uint8_t>) return FERRULE_UINT8;
  if constexpr (std::is_same_v<T, std::complex<float>>) return FERRULE_COMPLEX64;
  if constexpr (std::is_same_v<T, std::complex<double>>) return FERRULE_COMPLEX128;
  if constexpr (is_signed_integer && sizeof(T) == 1) return FERRULE_INT8;
  if constexpr (is_signed_integer && sizeof(T) == 2) return FERRULE_INT16;
  if constexpr (is_signed_integer && sizeof(T) == 4) return FERRULE_INT32;
  if constexpr (is_signed_integer && sizeof(T) == 8) return FERRULE_INT64;
  return 0;
}

// Owns one handle. It can be moved but not copied.
template <class Handle, ferrule_status (*release)(Handle *)>
class Owner {
 public:
  Owner() = default;
  Owner(Owner &&other) noexcept : handle_(std::exchange(other.handle_, Handle{})) {}
  Owner &operator=(Owner &&other) noexcept {
    if (this != &other) {
      release(&handle_);
      handle_ = std::exchange(other.handle_, Handle{});
    }
    return *this;
  }
  ~Owner() { release(&handle_); }

  Handle handle() const noexcept { return handle_; }
  // Where a C function may store a new handle.
  Handle *address() noexcept { return &handle_; }
  explicit operator bool() const noexcept { return handle_.id != 0; }

 protected:
  Handle handle_{};
};

template <class Function, class... Arguments>
std::string text(Function function, Arguments... arguments) {
  const char *bytes;
  int64_t size;
  check(function(arguments..., &bytes, &size));
  return std::string(bytes, static_cast<size_t>(size));
}

template <class List>
int32_t count(const List &list) {
  return static_cast<int32_t>(list.size());
}

}  // namespace detail

// Describes contiguous row-major memory. It keeps `data` and `key` as pointers.
template <class T>
ferrule_array view(T *data, std::initializer_list<int64_t> shape, const char *key = nullptr) {
  using Element = std::remove_const_t<T>;
  static_assert(detail::dtype<Element>() != 0, "Ferrule has no dtype for this element type");
  ferrule_array array;
  check(ferrule_array_init(&array, const_cast<Element *>(data), detail::dtype<Element>(),
                           detail::count(shape), shape.begin()));
  array.key = key;
  return array;
}

// The same for a container such as std::vector, whose size must fit the shape.
template <class Container, class = decltype(std::declval<Container &>().data())>
ferrule_array view(Container &values, std::initializer_list<int64_t> shape,
                   const char *key = nullptr) {
  ferrule_array array = view(values.data(), shape, key);
  size_t elements = 1;
  for (int64_t extent : shape) elements *= static_cast<size_t>(extent);
  if (elements != values.size()) {
    throw Error(FERRULE_ERROR_SHAPE, "The shape has " + std::to_string(elements) +
                                         " elements, but the container holds " +
                                         std::to_string(values.size()) + ". Resize it.");
  }
  return array;
}

class Tensor : public detail::Owner<ferrule_tensor, ferrule_tensor_release> {
 public:
  static Tensor borrow(const ferrule_array &array, bool requires_grad = false) {
    return from(ferrule_tensor_borrow, &array, requires_grad);
  }
  static Tensor copy(const ferrule_array &array, bool requires_grad = false) {
    return from(ferrule_tensor_copy, &array, requires_grad);
  }
  // The tensor that a C function stores through its last argument.
  template <class Function, class... Arguments>
  static Tensor from(Function function, Arguments... arguments) {
    Tensor result;
    check(function(arguments..., result.address()));
    return result;
  }

  ferrule_array describe() const {
    ferrule_array array;
    check(ferrule_tensor_describe(handle_, &array));
    return array;
  }
  std::vector<int64_t> shape() const {
    ferrule_array array = describe();
    return {array.shape, array.shape + array.rank};
  }
  void read(const ferrule_array &array) const { check(ferrule_tensor_read(handle_, &array)); }
  double item() const {
    double value;
    check(ferrule_tensor_item(handle_, &value));
    return value;
  }
  Tensor to_host() const { return from(ferrule_tensor_to_host, handle_); }
  void backward(const Tensor &outer_gradient = {}, bool retain_graph = false) const {
    check(ferrule_tensor_backward(handle_, outer_gradient.handle(), retain_graph));
  }
  Tensor gradient() const { return from(ferrule_tensor_gradient, handle_); }
};

class Dict : public detail::Owner<ferrule_dict, ferrule_dict_release> {
 public:
  Dict() { check(ferrule_dict_create(&handle_)); }

  // Inserts the tensor, or replaces the one that is there.
  void set(const std::string &key, const Tensor &tensor) {
    check(ferrule_dict_insert(handle_, key.c_str(), tensor.handle(), true));
  }
  Tensor at(const std::string &key) const {
    return Tensor::from(ferrule_dict_get, handle_, key.c_str());
  }
  std::vector<std::string> keys() const {
    int64_t size;
    check(ferrule_dict_size(handle_, &size));
    std::vector<std::string> result;
    for (int64_t index = 0; index < size; index++) {
      result.push_back(detail::text(ferrule_dict_key, handle_, index));
    }
    return result;
  }
};

class Model : public detail::Owner<ferrule_model, ferrule_model_release> {
 public:
  using Arrays = std::vector<ferrule_array>;

  Model() = default;
  explicit Model(const std::string &path, const ferrule_load_options &options = {}) {
    check(ferrule_model_load(path.c_str(), &options, &handle_));
  }

  void forward(const ferrule_array &input, const ferrule_array &output) const {
    check(ferrule_model_forward(handle_, &input, 1, &output, 1));
  }
  void forward(std::initializer_list<ferrule_array> inputs,
               std::initializer_list<ferrule_array> outputs) const {
    check(ferrule_model_forward(handle_, inputs.begin(), detail::count(inputs), outputs.begin(),
                                detail::count(outputs)));
  }
  void forward(const Arrays &inputs, const Arrays &outputs,
               const std::string &method = "forward") const {
    check(ferrule_model_forward_method(handle_, method.c_str(), inputs.data(),
                                       detail::count(inputs), outputs.data(),
                                       detail::count(outputs)));
  }
  Dict call(const Dict &named, const std::string &method = "forward") const {
    Dict results;
    check(
        ferrule_model_call(handle_, method.c_str(), nullptr, 0, named.handle(), results.handle()));
    return results;
  }
  // In these three, `outputs` take the model's results from the same pass.
  void gradient(const Arrays &inputs, const Arrays &weights, const Arrays &gradients,
                const Arrays &outputs = {}) const {
    check(ferrule_model_gradient_with_outputs(
        handle_, inputs.data(), detail::count(inputs), weights.data(), detail::count(weights),
        gradients.data(), detail::count(gradients), outputs.data(), detail::count(outputs)));
  }
  void tangent(const Arrays &inputs, const Arrays &directions, const Arrays &tangents,
               const Arrays &outputs = {}) const {
    check(ferrule_model_tangent_with_outputs(
        handle_, inputs.data(), detail::count(inputs), directions.data(), detail::count(directions),
        tangents.data(), detail::count(tangents), outputs.data(), detail::count(outputs)));
  }
  void jacobian(const Arrays &inputs, const Arrays &jacobians, const Arrays &outputs = {}) const {
    check(ferrule_model_jacobian_with_outputs(handle_, inputs.data(), detail::count(inputs),
                                              jacobians.data(), detail::count(jacobians),
                                              outputs.data(), detail::count(outputs)));
  }
  void freeze(const std::string &method = "forward") {
    check(ferrule_model_freeze(handle_, method.c_str()));
  }

  std::string info(const std::string &key) const {
    return detail::text(ferrule_model_info, handle_, key.c_str());
  }
  std::string engine() const { return info("engine"); }
  std::string metadata(const std::string &key) const {
    return detail::text(ferrule_model_metadata, handle_, key.c_str());
  }
  // T is int64_t, double, std::string or Tensor.
  template <class T>
  T attribute(const std::string &key) const {
    if constexpr (std::is_same_v<T, std::string>) {
      return detail::text(ferrule_model_attribute_text, handle_, key.c_str(), int64_t{-1});
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return Tensor::from(ferrule_model_attribute_tensor, handle_, key.c_str());
    } else {
      T value;
      if constexpr (std::is_integral_v<T>) {
        check(ferrule_model_attribute_int(handle_, key.c_str(), &value));
      } else {
        check(ferrule_model_attribute_real(handle_, key.c_str(), &value));
      }
      return value;
    }
  }

  void save_state(const std::string &path) const {
    check(ferrule_model_save_state(handle_, path.c_str()));
  }
  void restore_state(const std::string &path) {
    check(ferrule_model_restore_state(handle_, path.c_str()));
  }
  void reset_state() { check(ferrule_model_reset_state(handle_)); }
};

class Trainer : public detail::Owner<ferrule_trainer, ferrule_trainer_release> {
 public:
  Trainer() = default;
  explicit Trainer(const Model &model, const std::vector<ferrule_setting> &settings = {},
                   const int32_t *comm = nullptr) {
    check(ferrule_trainer_create(model.handle(), settings.data(), detail::count(settings), comm,
                                 &handle_));
  }

  double step(const Model::Arrays &inputs, const Model::Arrays &targets) {
    double loss;
    check(ferrule_trainer_step(handle_, inputs.data(), detail::count(inputs), targets.data(),
                               detail::count(targets), &loss));
    return loss;
  }
  double step(const Model::Arrays &inputs, const Model::Arrays &targets,
              const Model::Arrays &masks) {
    if (masks.size() != targets.size()) throw std::invalid_argument("Pass a mask for each target.");
    double loss;
    check(ferrule_trainer_step_masked(handle_, inputs.data(), detail::count(inputs), targets.data(),
                                      detail::count(targets), masks.data(), &loss));
    return loss;
  }
  void backward(const Model::Arrays &inputs, const Model::Arrays &weights,
                const Model::Arrays &gradients) {
    check(ferrule_trainer_backward(handle_, inputs.data(), detail::count(inputs), weights.data(),
                                   detail::count(weights), gradients.data(),
                                   detail::count(gradients)));
  }
  void update() { check(ferrule_trainer_update(handle_)); }
  void save(const std::string &path) const { check(ferrule_trainer_save(handle_, path.c_str())); }
  void restore(const std::string &path) { check(ferrule_trainer_restore(handle_, path.c_str())); }
  void export_model(const std::string &path) const {
    check(ferrule_trainer_export(handle_, path.c_str()));
  }
};

}  // namespace ferrule

#endif
