// ferrule cc -std=c++17 forward.cpp -o forward && ./forward
#include <ferrule.hpp>
#include <iostream>
#include <vector>

int main() try {
  ferrule::Model net("net.pt2");
  std::vector<float> x{1, 2, 3, 4, 5, 6}, y(4);
  net.forward(ferrule::view(x, {2, 3}), ferrule::view(y, {2, 2}));
  std::cout << y[0] << ' ' << y[1] << '\n' << y[2] << ' ' << y[3] << '\n';
} catch (const ferrule::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
