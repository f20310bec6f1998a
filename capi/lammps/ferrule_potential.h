// A potential in the convention of docs/potentials.md. It knows nothing of LAMMPS.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <ferrule.hpp>

namespace ferrule {

using Vector3 = std::array<double, 3>;
using Matrix3 = std::array<Vector3, 3>;

// Atoms, and the directed edges between them.
struct Graph {
  std::vector<Vector3> positions;
  std::vector<int64_t> species;
  std::vector<int64_t> centres, neighbours;
  std::vector<Vector3> shifts;  // of each neighbour, in lattice vectors
  Matrix3 cell;                 // a lattice vector in each row

  // Returns the new atom's index.
  int64_t add_atom(const Vector3 &position, int64_t kind);
  void add_edge(int64_t centre, int64_t neighbour, const Vector3 &shift);
};

// In eV and Å. A virial that was not asked for is zero.
struct Results {
  std::vector<double> energies;
  std::vector<Vector3> forces;
  std::vector<Matrix3> atomic_virials;
  Matrix3 virial{};
};

class Potential {
 public:
  // Takes a bundle from `ferrule potential`, or under `ferrule lammps` a maker's file.
  explicit Potential(const std::string &path);

  double cutoff() const { return cutoff_; }
  // Whether an atom's energy depends only on the edges that it is the centre of.
  bool is_local() const { return is_local_; }
  bool has_atomic_virial() const { return has_atomic_virial_; }
  int64_t species_of(const std::string &element) const;
  std::string description() const;

  Results evaluate(const Graph &graph, bool with_virial, bool with_atomic_virials) const;

 private:
  std::string path_;
  Model model_;
  double cutoff_;
  bool is_local_, has_atomic_virial_;
};

}  // namespace ferrule
