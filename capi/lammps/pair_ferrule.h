// LAMMPS's build finds a style by the first branch, and expects its exact form.
#ifdef PAIR_CLASS
// clang-format off
PairStyle(ferrule,PairFerrule);
// clang-format on
#else
#ifndef LMP_PAIR_FERRULE_H
#define LMP_PAIR_FERRULE_H

#include <functional>
#include <memory>
#include <vector>

#include <pair.h>

#include "ferrule_potential.h"

namespace LAMMPS_NS {

class PairFerrule : public Pair {
 public:
  explicit PairFerrule(LAMMPS *lmp);
  ~PairFerrule() override;

  void settings(int count, char **words) override;
  void coeff(int count, char **words) override;
  void init_style() override;
  double init_one(int first_type, int second_type) override;
  void compute(int eflag, int vflag) override;

  int pack_reverse_comm(int count, int first, double *buffer) override;
  void unpack_reverse_comm(int count, int *atoms, double *buffer) override;

 private:
  // An atom's energy, force and virial, one after another.
  enum { ENERGY = 0, FORCE = 1, VIRIAL = 4, SHARE_SIZE = 10 };
  using Share = std::array<double, SHARE_SIZE>;

  std::unique_ptr<ferrule::Potential> potential;
  std::vector<int64_t> species;  // by LAMMPS's type; negative for NULL
  double energy_unit = 1;        // one eV in the run's units
  std::vector<Share> shares;     // by LAMMPS's index, ghosts included

  // The two ways to fill `shares`. Each returns this rank's part of the virial.
  ferrule::Matrix3 compute_on_each_rank();
  ferrule::Matrix3 compute_on_first_rank();

  std::vector<int> own_atoms() const;
  template <class Visit>
  void for_each_edge(Visit visit) const;
  ferrule::Results evaluate(ferrule::Graph &graph) const;
  static Share share_of(const ferrule::Results &results, size_t node);
  void tally(const ferrule::Matrix3 &own_virial);
  void together(const std::function<void()> &work);
};

}  // namespace LAMMPS_NS

#endif
#endif
