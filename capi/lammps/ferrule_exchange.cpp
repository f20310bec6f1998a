#include "ferrule_exchange.h"

#include <algorithm>
#include <numeric>

#include <ferrule.h>

namespace ferrule {

void Exchange::Layout::find_starts() {
  starts.assign(counts.size() + 1, 0);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
}

Exchange::Exchange(const std::vector<Owner> &halo, int64_t own_count, MPI_Comm world)
    : world_(world), own_count_(own_count) {
  int ranks;
  MPI_Comm_size(world, &ranks);
  halo_.counts.resize(ranks);
  lent_.counts.resize(ranks);
  std::vector<int> wanted;
  for (const auto &[rank, node] : halo) {
    halo_.counts[rank]++;
    wanted.push_back(node);
  }
  MPI_Alltoall(halo_.counts.data(), 1, MPI_INT, lent_.counts.data(), 1, MPI_INT, world);
  halo_.find_starts();
  lent_.find_starts();
  lent_nodes_.resize(lent_.starts.back());
  swap(wanted.data(), halo_, lent_nodes_.data(), lent_, MPI_INT);
}

void Exchange::swap(void *from, Layout &sent, void *to, Layout &received, MPI_Datatype type) {
  // MPI refuses two buffers at one address, as two empty arrays have.
  char nothing[2];
  MPI_Alltoallv(sent.starts.back() ? from : nothing, sent.counts.data(), sent.starts.data(), type,
                received.starts.back() ? to : nothing + 1, received.counts.data(),
                received.starts.data(), type, world_);
}

void Exchange::operator()(int32_t way, double *rows, int64_t width) {
  if (way == FERRULE_EXCHANGE_SUM) {
    MPI_Allreduce(MPI_IN_PLACE, rows, static_cast<int>(width), MPI_DOUBLE, MPI_SUM, world_);
    return;
  }
  MPI_Datatype row;
  MPI_Type_contiguous(static_cast<int>(width), MPI_DOUBLE, &row);
  MPI_Type_commit(&row);
  lent_rows_.resize(std::max(lent_rows_.size(), lent_nodes_.size() * width));
  double *halo_rows = rows + own_count_ * width, *lent = lent_rows_.data();
  if (way == FERRULE_EXCHANGE_FORWARD) {
    for (int node : lent_nodes_) lent = std::copy_n(rows + node * width, width, lent);
    swap(lent_rows_.data(), lent_, halo_rows, halo_, row);
  } else {
    swap(halo_rows, halo_, lent, lent_, row);
    for (int node : lent_nodes_) {
      for (int64_t column = 0; column < width; column++) rows[node * width + column] += *lent++;
    }
  }
  MPI_Type_free(&row);
}

}  // namespace ferrule
