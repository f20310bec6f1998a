// Carries rows between a rank's halo and their owners. It knows nothing of LAMMPS.
//
// LAMMPS's own `forward_comm` would send a row for every ghost, also for the periodic images and
// for those beyond the cutoff, which are several times as many.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace ferrule {

// The rank that has an atom, and its number among that rank's nodes.
struct Owner {
  int rank, node;
  bool operator<(Owner other) const {
    return std::pair(rank, node) < std::pair(other.rank, other.node);
  }
};

class Exchange {
 public:
  // All ranks call this. `halo` is in ascending order.
  Exchange(const std::vector<Owner> &halo, int64_t own_count, MPI_Comm world);

  // As `ferrule_halo` describes it.
  void operator()(int32_t way, double *rows, int64_t width);

 private:
  // How many rows there are for each rank, and where they start.
  struct Layout {
    std::vector<int> counts, starts;
    void find_starts();
  };

  MPI_Comm world_;
  int64_t own_count_;
  Layout halo_, lent_;
  std::vector<int> lent_nodes_;  // the own nodes in each other rank's halo
  std::vector<double> lent_rows_;

  void swap(void *from, Layout &sent, void *to, Layout &received, MPI_Datatype type);
};

}  // namespace ferrule
