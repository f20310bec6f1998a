// SGD from C++ on y = w x + b. It prints the losses of two steps, and the second after a restore.
// Then comes dy/dx, which is w, and last the loss where a mask leaves out a NaN.
#include <cmath>
#include <cstdio>
#include <ferrule.hpp>

int main(int, char **arguments) {
  double x = 2, truth = 1;
  ferrule::Model model(arguments[1]);
  ferrule::Trainer trainer(model, {{"optimizer", 0, "sgd"}, {"learning_rate", 0.05, nullptr}});
  auto step = [&] {
    return trainer.step({ferrule::view(&x, {1, 1})}, {ferrule::view(&truth, {1, 1})});
  };
  std::printf("%g ", step());
  trainer.save("run.ckpt");
  std::printf("%g ", step());
  trainer.restore("run.ckpt");
  std::printf("%g", step());
  trainer.export_model("trained.pt");
  double gradient;
  trainer.backward({ferrule::view(&x, {1, 1})}, {ferrule::view(&truth, {1, 1})},
                   {ferrule::view(&gradient, {1, 1})});
  trainer.update();
  std::printf(" %g", gradient);
  double rows[] = {0, 0}, targets[] = {NAN, 1.1}, mask[] = {0, 3};
  std::printf(" %g", trainer.step({ferrule::view(rows, {2, 1})}, {ferrule::view(targets, {2, 1})},
                                  {ferrule::view(mask, {2, 1})}));
}
