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
#include <optional>
#include <utility>
#include <vector>

#include <pair.h>

#include "ferrule_exchange.h"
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

  int pack_forward_comm(int count, int *sent, double *buffer, int, int *) override;
  void unpack_forward_comm(int count, int first, double *buffer) override;

 private:
  std::unique_ptr<ferrule::Potential> potential;
  std::vector<int64_t> species;  // by LAMMPS's type; negative for NULL
  double energy_unit = 1;        // one eV in the run's units
  bool is_split = false, has_warned = false;

  // Where an atom or a ghost is on the rank that has it.
  struct Home {
    ferrule::Vector3 position;
    ferrule::Owner owner;
  };
  static constexpr int REALS_IN_A_HOME = sizeof(Home) / sizeof(double);

  std::vector<int> atoms;   // LAMMPS's index of each own node of the graph
  std::vector<Home> homes;  // by LAMMPS's index

  // Each gives the results of the own atoms, and this rank's share of the virial.
  std::optional<ferrule::Results> evaluate_on_each_rank();
  ferrule::Results evaluate_on_first_rank();
  std::pair<ferrule::Graph, std::vector<ferrule::Owner> > graph_with_halo();
  template <class Visit>
  void for_each_edge(Visit visit) const;
  void tally(const ferrule::Results &results);

  std::optional<ferrule::Error> failure_of_any_rank(const std::function<void()> &work);
  void together(const std::function<void()> &work);
};

}  // namespace LAMMPS_NS

#endif
#endif
