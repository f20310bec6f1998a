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

  void add_atom(const Vector3 &position, int64_t kind);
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
  // Why it cannot be split over ranks, or else "".
  std::string needs_one_rank() const { return model_.metadata("needs_one_rank"); }
  bool has_atomic_virial() const { return has_atomic_virial_; }
  int64_t species_of(const std::string &element) const;
  std::string description() const;

  // Some models have no plan for fewer than two atoms. So this adds lone ones, if that is harmless.
  void pad(Graph &graph) const;

  // With a `halo` the graph is one rank's part, and all ranks make the call.
  Results evaluate(const Graph &graph, const ferrule_halo *halo, bool with_virial,
                   bool with_atomic_virials) const;

 private:
  std::string path_;
  Model model_;
  double cutoff_;
  bool has_atomic_virial_, ignores_lone_atoms_;
};

}  // namespace ferrule
