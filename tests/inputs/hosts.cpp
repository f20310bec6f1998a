// Hosts with a locale, a forked child, or too little memory. Each prints what it found.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <ferrule.hpp>
#include <fstream>
#include <locale>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

struct German : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

static std::set<std::string> environment() {
  std::set<std::string> found;
  for (char **entry = environ; *entry; entry++) found.insert(*entry);
  return found;
}

static float first_result(ferrule::Model &net, float value, int64_t rows = 1) {
  std::vector<float> x(rows * 256, value), y(x.size());
  net.forward(ferrule::view(x, {rows, 256}), ferrule::view(y, {rows, 256}));
  return y[0];
}

static void train_with_a_locale(const char *path, const std::string &name) {
  std::locale::global(name.empty() ? std::locale(std::locale(), new German) : std::locale(name));
  auto before = environment();
  ferrule::Model net(path);
  std::printf("live %ld\n", (long)first_result(net, -400));
  std::vector<float> x(256);
  ferrule_setting still = {"learning_rate", 0, nullptr};
  ferrule_trainer trainer = {0};
  ferrule_array batch = ferrule::view(x, {1, 256});
  if (ferrule_trainer_create(net.handle(), &still, 1, nullptr, &trainer) ||
      ferrule_trainer_step(trainer, &batch, 1, &batch, 1, nullptr) ||
      ferrule_trainer_export(trainer, "trained.pt")) {
    std::puts(ferrule_error_message());
  }
  ferrule::Model again("trained.pt");
  std::ostringstream own;
  own << 1234.5;
  std::printf("exported %ld\nown %s\n", (long)first_result(again, -400), own.str().c_str());
  for (const auto &entry : environment()) {
    if (!before.count(entry)) std::printf("new %s\n", entry.c_str());
  }
}

static void call_in_a_child(ferrule::Model &net) {
  std::fflush(stdout);
  if (fork() == 0) {
    alarm(100);
    try {
      std::printf("child %ld\n", (long)first_result(net, -400, 2000));
    } catch (const ferrule::Error &error) {
      std::printf("child: %s\n", error.what());
    }
    std::fflush(stdout);
    _exit(0);
  }
  wait(nullptr);
}

static void fork_after_and_during_a_call(const char *path, const char *waiting) {
  ferrule::Model net(path), waits(waiting);
  first_result(net, 1, 2000);
  call_in_a_child(net);
  std::thread other([&] { first_result(waits, 1); });
  std::ofstream release("pipe");  // opens once the other thread reads it, inside its call
  call_in_a_child(net);
  release.close();
  other.join();
}

static void load_with_little_memory(const char *path, const char *first, long megabytes) {
  if (*first) ferrule::Model{first};
  long pages;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit = {rlim_t(pages * getpagesize() + (megabytes << 20)), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
  ferrule::Model{path};
}

int main(int, char **words) try {
  std::string task = words[1];
  if (task == "locale") train_with_a_locale(words[2], words[3]);
  if (task == "fork") fork_after_and_during_a_call(words[2], words[3]);
  if (task == "memory") load_with_little_memory(words[2], words[3], std::stol(words[4]));
} catch (const ferrule::Error &error) {
  std::printf("status %d: %s\n", error.status(), error.what());
}
