// Every public name of ferrule.hpp, with the fewest and the most arguments. It is never run.
#include <ferrule.hpp>
#include <tuple>

using namespace ferrule;
using std::string;

#define GIVES(type, ...) static_assert(std::is_same_v<decltype(__VA_ARGS__), type>)

template <class Class, class Handle>
void owner(Class &object, const Class &constant) {
  static_assert(std::is_default_constructible_v<Class>);
  static_assert(std::is_nothrow_move_constructible_v<Class>);
  static_assert(std::is_nothrow_move_assignable_v<Class>);
  GIVES(Handle, constant.handle());
  GIVES(Handle *, object.address());
  GIVES(bool, static_cast<bool>(constant));
}
template void owner<Tensor, ferrule_tensor>(Tensor &, const Tensor &);
template void owner<Dict, ferrule_dict>(Dict &, const Dict &);
template void owner<Model, ferrule_model>(Model &, const Model &);
template void owner<Trainer, ferrule_trainer>(Trainer &, const Trainer &);

void errors(const string &message) {
  static_assert(std::is_convertible_v<Error *, std::runtime_error *>);
  const Error error(FERRULE_ERROR_KEY, message);
  GIVES(ferrule_status, error.status());
  check(FERRULE_OK);
}

template <class... Element>
std::vector<ferrule_array> views_of() {
  return {view(static_cast<Element *>(nullptr), {1, 2})...,
          view(static_cast<const Element *>(nullptr), {1}, "key")...};
}

std::vector<ferrule_array> views(std::vector<float> &values, const std::vector<double> &constant) {
  views_of<float, double, bool, uint8_t, int8_t, int16_t, int32_t, int64_t, std::complex<float>,
           std::complex<double>>();
  return {view(values, {1, 2}), view(constant, {1}, "key")};
}

void tensors(const Tensor &tensor, const ferrule_array &array) {
  GIVES(Tensor, Tensor::borrow(array));
  GIVES(Tensor, Tensor::borrow(array, true));
  GIVES(Tensor, Tensor::copy(array));
  GIVES(Tensor, Tensor::copy(array, true));
  Tensor made = Tensor::from(ferrule_tensor_to_host, tensor.handle());
  GIVES(ferrule_array, tensor.describe());
  GIVES(std::vector<int64_t>, tensor.shape());
  GIVES(double, tensor.item());
  GIVES(Tensor, tensor.to_host());
  GIVES(Tensor, tensor.gradient());
  tensor.read(array);
  tensor.backward();
  tensor.backward(made);
  tensor.backward({}, true);
}

void dicts(Dict &dict, const Dict &constant, const Tensor &tensor, const string &key) {
  dict.set(key, tensor);
  GIVES(Tensor, constant.at(key));
  GIVES(std::vector<string>, constant.keys());
}

void models(const string &text, const ferrule_load_options &options, const ferrule_array &array,
            const Model::Arrays &arrays, const Dict &dict) {
  GIVES(const std::vector<ferrule_array> &, arrays);
  Model model(text);
  const Model constant(text, options);
  constant.forward(array, array);
  constant.forward({array}, {array});
  constant.forward({array, array}, {array, array});
  constant.forward(arrays, arrays);
  constant.forward(arrays, arrays, text);
  constant.gradient(arrays, arrays, arrays);
  constant.gradient(arrays, arrays, arrays, arrays);
  constant.tangent(arrays, arrays, arrays);
  constant.tangent(arrays, arrays, arrays, arrays);
  constant.jacobian(arrays, arrays);
  constant.jacobian(arrays, arrays, arrays);
  GIVES(Dict, constant.call(dict));
  GIVES(Dict, constant.call(dict, text));
  GIVES(string, constant.info(text));
  GIVES(string, constant.engine());
  GIVES(string, constant.metadata(text));
  std::tuple<int64_t, double, string, Tensor> attributes{
      constant.attribute<int64_t>(text), constant.attribute<double>(text),
      constant.attribute<string>(text), constant.attribute<Tensor>(text)};
  model.freeze();
  model.freeze(text);
  constant.save_state(text);
  model.restore_state(text);
  model.reset_state();
}

void trainers(const Model &model, const std::vector<ferrule_setting> &settings, const int32_t *comm,
              const Model::Arrays &arrays, const string &path) {
  Trainer trainer(model), with_settings(model, settings);
  const Trainer constant(model, {{"momentum", 0.9, nullptr}}, comm);
  GIVES(double, trainer.step(arrays, arrays));
  GIVES(double, trainer.step(arrays, arrays, arrays));
  trainer.backward(arrays, arrays, arrays);
  trainer.update();
  constant.save(path);
  trainer.restore(path);
  constant.export_model(path);
}
