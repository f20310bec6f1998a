#include "pair_ferrule.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <unordered_map>

#include <atom.h>
#include <comm.h>
#include <domain.h>
#include <error.h>
#include <force.h>
#include <memory.h>
#include <neigh_list.h>
#include <neighbor.h>
#include <update.h>

using namespace LAMMPS_NS;
using ferrule::Graph;
using ferrule::Matrix3;
using ferrule::Results;
using ferrule::Vector3;

namespace {

constexpr double KCAL_PER_MOLE_IN_EV = 6.02214076e23 * 1.602176634e-19 / 4184;

// What a rank tells the first one of its own atoms, and of the pairs that they begin.
struct Node {
  tagint id;
  int64_t species;
  Vector3 position;
};
struct Link {
  tagint centre, neighbour;
  Vector3 image;  // where the neighbour is seen
};

// Moves a list of records between all ranks and the first.
class Funnel {
 public:
  Funnel(size_t own, MPI_Comm world) : own_(static_cast<int>(own)), world_(world) {
    int ranks;
    MPI_Comm_size(world, &ranks);
    counts_.resize(ranks);
    starts_.resize(ranks + 1);
    MPI_Gather(&own_, 1, MPI_INT, counts_.data(), 1, MPI_INT, 0, world);
    std::partial_sum(counts_.begin(), counts_.end(), starts_.begin() + 1);
  }

  template <class T>
  std::vector<T> gather(std::vector<T> &own) {
    std::vector<T> all(starts_.back());
    MPI_Datatype type = type_of<T>();
    MPI_Gatherv(own.data(), own_, type, all.data(), counts_.data(), starts_.data(), type, 0,
                world_);
    MPI_Type_free(&type);
    return all;
  }

  template <class T>
  std::vector<T> scatter(std::vector<T> &all) {
    std::vector<T> own(own_);
    MPI_Datatype type = type_of<T>();
    MPI_Scatterv(all.data(), counts_.data(), starts_.data(), type, own.data(), own_, type, 0,
                 world_);
    MPI_Type_free(&type);
    return own;
  }

 private:
  int own_;
  MPI_Comm world_;
  std::vector<int> counts_, starts_;

  template <class T>
  static MPI_Datatype type_of() {
    MPI_Datatype type;
    MPI_Type_contiguous(sizeof(T), MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
  }
};

Vector3 vector3(const double *x) { return {x[0], x[1], x[2]}; }

std::array<double, 6> in_lammps_order(const Matrix3 &m) {
  return {m[0][0], m[1][1], m[2][2], m[0][1], m[0][2], m[1][2]};
}

// The whole lattice vectors from an atom to one of its images.
Vector3 shift_between(const Vector3 &atom, const Vector3 &image, const Domain &box) {
  const double x = image[0] - atom[0], y = image[1] - atom[1], z = image[2] - atom[2];
  const double *inverse = box.h_inv;
  return {std::round(inverse[0] * x + inverse[5] * y + inverse[4] * z),
          std::round(inverse[1] * y + inverse[3] * z), std::round(inverse[2] * z)};
}

// Each atom is in it once, and periodic images are shifts. A link gives an edge in each direction.
Graph whole_graph(const std::vector<Node> &nodes, const std::vector<Link> &links,
                  const Domain &box) {
  Graph graph;
  std::unordered_map<tagint, int64_t> index;
  for (const Node &node : nodes) index[node.id] = graph.add_atom(node.position, node.species);
  for (const Link &link : links) {
    const int64_t centre = index.at(link.centre), neighbour = index.at(link.neighbour);
    const Vector3 shift = shift_between(graph.positions[neighbour], link.image, box);
    graph.add_edge(centre, neighbour, shift);
    graph.add_edge(neighbour, centre, {-shift[0], -shift[1], -shift[2]});
  }
  return graph;
}

}  // namespace

PairFerrule::PairFerrule(LAMMPS *lmp) : Pair(lmp) {
  single_enable = restartinfo = 0;
  one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
  centroidstressflag = CENTROID_NOTAVAIL;
  comm_reverse = comm_reverse_off = SHARE_SIZE;
}

PairFerrule::~PairFerrule() {
  if (!allocated) return;
  memory->destroy(setflag);
  memory->destroy(cutsq);
}

void PairFerrule::settings(int count, char **) {
  if (count) error->all(FLERR, "pair_style ferrule takes no arguments. pair_coeff names the file.");
}

void PairFerrule::coeff(int count, char **words) {
  const int types = atom->ntypes;
  if (count != 3 + types || std::strcmp(words[0], "*") || std::strcmp(words[1], "*")) {
    error->all(FLERR,
               "For pair_style ferrule, write pair_coeff * * FILE and then an element for each "
               "of the {} atom types.",
               types);
  }
  const std::string found = utils::get_potential_file_path(words[2]);
  std::unique_ptr<ferrule::Potential> opened;
  std::vector<int64_t> named(types + 1, -1);
  // The first rank converts a maker's file, and then the others find it in the cache.
  for (bool is_first : {true, false}) {
    together([&] {
      if (is_first != (comm->me == 0)) return;
      opened = std::make_unique<ferrule::Potential>(found.empty() ? words[2] : found);
      for (int type = 1; type <= types; type++) {
        const std::string element = words[2 + type];
        if (element != "NULL") named[type] = opened->species_of(element);
      }
    });
  }
  potential = std::move(opened);
  species = named;
  if (comm->me == 0) utils::logmesg(lmp, "Ferrule: {}\n", potential->description());

  if (!allocated) {
    memory->create(setflag, types + 1, types + 1, "pair:setflag");
    memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
    allocated = 1;
  }
  for (int i = 1; i <= types; i++) {
    for (int j = 1; j <= types; j++) setflag[i][j] = species[i] >= 0 && species[j] >= 0;
  }
}

void PairFerrule::init_style() {
  const std::string units = update->unit_style;
  if (units != "metal" && units != "real") {
    error->all(FLERR, "pair_style ferrule cannot run in units {}. Use metal or real.", units);
  }
  energy_unit = units == "real" ? KCAL_PER_MOLE_IN_EV : 1;
  if (!atom->tag_enable) {
    error->all(FLERR, "pair_style ferrule needs atom IDs. Leave out atom_modify id no.");
  }
  if (comm->nprocs > 1 && !potential->is_local() && comm->me == 0) {
    error->warning(FLERR,
                   "This potential reaches beyond an atom's own neighbours, so the first rank "
                   "evaluates all atoms. More threads make it faster, but more ranks do not.");
  }
  neighbor->add_request(this, NeighConst::REQ_FULL);
}

double PairFerrule::init_one(int first_type, int second_type) {
  if (!setflag[first_type][second_type]) {
    error->all(FLERR, "An atom type is NULL in pair_coeff. Name its element, or use pair hybrid.");
  }
  return potential->cutoff();
}

void PairFerrule::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  if (vflag_atom && !potential->has_atomic_virial()) {
    error->all(FLERR,
               "This potential gives the virial of the whole system, but not that of each atom. "
               "Use compute pressure, or leave pair and virial out of compute stress/atom.");
  }
  shares.assign(atom->nlocal + atom->nghost, Share{});
  const bool is_split = comm->nprocs > 1 && potential->is_local();
  tally(is_split ? compute_on_each_rank() : compute_on_first_rank());
}

// A rank's graph has its own atoms, the edges that they are the centre of, and the ghosts at the
// other ends. The ghosts' shares then go back to their owners.
Matrix3 PairFerrule::compute_on_each_rank() {
  Results results;
  together([&] {
    Graph graph;
    std::vector<int> atoms;  // by node
    std::vector<int64_t> nodes(shares.size(), -1);
    const auto node_of = [&](int i) {
      if (nodes[i] < 0) {
        nodes[i] = graph.add_atom(vector3(atom->x[i]), species[atom->type[i]]);
        atoms.push_back(i);
      }
      return nodes[i];
    };
    for (int i : own_atoms()) node_of(i);
    for_each_edge([&](int i, int j) { graph.add_edge(nodes[i], node_of(j), {}); });
    results = evaluate(graph);
    for (size_t node = 0; node < atoms.size(); node++) {
      shares[atoms[node]] = share_of(results, node);
      if (atoms[node] >= atom->nlocal) shares[atoms[node]][ENERGY] = 0;  // its owner counts it
    }
  });
  comm->reverse_comm(this);
  return results.virial;
}

Matrix3 PairFerrule::compute_on_first_rank() {
  const std::vector<int> atoms = own_atoms();
  const tagint *ids = atom->tag;
  std::vector<Node> nodes;
  std::vector<Link> links;
  for (int i : atoms) nodes.push_back({ids[i], species[atom->type[i]], vector3(atom->x[i])});
  // One end decides for both, so that rounding at the cutoff leaves no edge without its reverse.
  for_each_edge([&](int i, int j) {
    const Vector3 image = vector3(atom->x[j]);
    const bool decides = ids[i] == ids[j]
                             ? shift_between(vector3(atom->x[i]), image, *domain) > Vector3{}
                             : ids[i] < ids[j];
    if (decides) links.push_back({ids[i], ids[j], image});
  });
  Funnel funnel(nodes.size(), world);
  nodes = funnel.gather(nodes);
  links = Funnel(links.size(), world).gather(links);

  Results results;
  std::vector<Share> all;
  together([&] {
    Graph graph = whole_graph(nodes, links, *domain);  // empty on the other ranks
    results = evaluate(graph);
    for (size_t node = 0; node < nodes.size(); node++) all.push_back(share_of(results, node));
  });
  const std::vector<Share> own = funnel.scatter(all);
  for (size_t node = 0; node < atoms.size(); node++) shares[atoms[node]] = own[node];
  return results.virial;
}

std::vector<int> PairFerrule::own_atoms() const {
  std::vector<int> atoms;
  for (int i = 0; i < atom->nlocal; i++) {
    if (species[atom->type[i]] >= 0) atoms.push_back(i);
  }
  return atoms;
}

template <class Visit>
void PairFerrule::for_each_edge(Visit visit) const {
  const double limit = potential->cutoff() * potential->cutoff();
  double **x = atom->x;
  for (int place = 0; place < list->inum; place++) {
    const int i = list->ilist[place];
    if (species[atom->type[i]] < 0) continue;
    for (int entry = 0; entry < list->numneigh[i]; entry++) {
      const int j = list->firstneigh[i][entry] & NEIGHMASK;
      const double dx = x[j][0] - x[i][0], dy = x[j][1] - x[i][1], dz = x[j][2] - x[i][2];
      if (dx * dx + dy * dy + dz * dz < limit && species[atom->type[j]] >= 0) visit(i, j);
    }
  }
}

Results PairFerrule::evaluate(Graph &graph) const {
  const double *h = domain->h;
  graph.cell = {Vector3{h[0], 0, 0}, Vector3{h[5], h[1], 0}, Vector3{h[4], h[3], h[2]}};
  return potential->evaluate(graph, vflag_global, vflag_atom);
}

PairFerrule::Share PairFerrule::share_of(const Results &results, size_t node) {
  Share share = {results.energies[node]};
  const auto own_virial = in_lammps_order(results.atomic_virials[node]);
  std::copy_n(results.forces[node].begin(), 3, &share[FORCE]);
  std::copy_n(own_virial.begin(), 6, &share[VIRIAL]);
  return share;
}

void PairFerrule::tally(const Matrix3 &own_virial) {
  for (int i = 0; i < atom->nlocal; i++) {
    const Share &share = shares[i];
    for (int k = 0; k < 3; k++) atom->f[i][k] += energy_unit * share[FORCE + k];
    if (eflag_global) eng_vdwl += energy_unit * share[ENERGY];
    if (eflag_atom) eatom[i] += energy_unit * share[ENERGY];
    if (!vflag_atom) continue;
    for (int k = 0; k < 6; k++) vatom[i][k] += energy_unit * share[VIRIAL + k];
  }
  if (!vflag_global) return;
  const auto ordered = in_lammps_order(own_virial);
  for (int k = 0; k < 6; k++) virial[k] += energy_unit * ordered[k];
}

int PairFerrule::pack_reverse_comm(int count, int first, double *buffer) {
  for (int k = 0; k < count; k++) {
    std::copy_n(shares[first + k].begin(), SHARE_SIZE, buffer + k * SHARE_SIZE);
  }
  return count * SHARE_SIZE;
}

void PairFerrule::unpack_reverse_comm(int count, int *atoms, double *buffer) {
  for (int k = 0; k < count; k++) {
    for (double &value : shares[atoms[k]]) value += *buffer++;
  }
}

// Every rank calls this. If `work` throws on any, all stop with that rank's message.
void PairFerrule::together(const std::function<void()> &work) {
  std::string message;
  int own = comm->nprocs, failed;
  try {
    work();
  } catch (const std::exception &failure) {
    message = failure.what();
    own = comm->me;
  }
  MPI_Allreduce(&own, &failed, 1, MPI_INT, MPI_MIN, world);
  if (failed == comm->nprocs) return;
  int size = static_cast<int>(message.size());
  MPI_Bcast(&size, 1, MPI_INT, failed, world);
  message.resize(size);
  MPI_Bcast(message.data(), size, MPI_CHAR, failed, world);
  error->all(FLERR, "pair_style ferrule: {}", message);
}
