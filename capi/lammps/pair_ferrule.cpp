#include "pair_ferrule.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <unordered_map>
#include <utility>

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
using ferrule::Owner;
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

Graph empty_graph(const Domain &box) {
  Graph graph;
  const double *h = box.h;
  graph.cell = {Vector3{h[0], 0, 0}, Vector3{h[5], h[1], 0}, Vector3{h[4], h[3], h[2]}};
  return graph;
}

// Each atom is in it once, and periodic images are shifts. A link gives an edge in each direction.
Graph whole_graph(const std::vector<Node> &nodes, const std::vector<Link> &links,
                  const Domain &box) {
  Graph graph = empty_graph(box);
  std::unordered_map<tagint, int64_t> index;
  for (const Node &node : nodes) {
    index[node.id] = graph.species.size();
    graph.add_atom(node.position, node.species);
  }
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
  comm_forward = REALS_IN_A_HOME;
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
  const std::string obstacle = potential->needs_one_rank();
  is_split = comm->nprocs > 1 && obstacle.empty();
  has_warned = false;
  if (comm->nprocs > 1 && !is_split && comm->me == 0) {
    error->warning(FLERR,
                   "This potential cannot be split over ranks, since {}. So the first rank "
                   "evaluates all atoms. More threads make it faster, but more ranks do not.",
                   obstacle);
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
  atoms.clear();
  for (int i = 0; i < atom->nlocal; i++) {
    if (species[atom->type[i]] >= 0) atoms.push_back(i);
  }
  const std::optional<Results> split = is_split ? evaluate_on_each_rank() : std::nullopt;
  tally(split ? *split : evaluate_on_first_rank());
}

// Gives nothing if a rank's part has no plan: a model may treat one edge or one atom specially.
std::optional<Results> PairFerrule::evaluate_on_each_rank() {
  const auto answer = [](void *exchange, int32_t way, double *rows, int64_t width) noexcept {
    (*static_cast<ferrule::Exchange *>(exchange))(way, rows, width);
    return 0;
  };
  Results results;
  const auto failure = failure_of_any_rank([&] {
    const auto [graph, owners] = graph_with_halo();
    const int64_t own_count = graph.species.size();
    ferrule::Exchange exchange(owners, own_count, world);
    const ferrule_halo halo = {"edge_index[1]", own_count, static_cast<int64_t>(owners.size()),
                               answer, &exchange};
    results = potential->evaluate(graph, &halo, vflag_global, vflag_atom);
  });
  if (!failure) return results;
  if (failure->status() != FERRULE_ERROR_ENGINE && failure->status() != FERRULE_ERROR_RUNTIME) {
    error->all(FLERR, "pair_style ferrule: {}", failure->what());
  }
  if (!std::exchange(has_warned, true) && comm->me == 0) {
    error->warning(FLERR, "The first rank evaluates all atoms in step {} and any like it. {}",
                   update->ntimestep, failure->what());
  }
  return std::nullopt;
}

Results PairFerrule::evaluate_on_first_rank() {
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

  Results results;  // empty on the other ranks, as their graphs are
  together([&] {
    Graph graph = whole_graph(nodes, links, *domain);
    if (!nodes.empty()) potential->pad(graph);
    results = potential->evaluate(graph, nullptr, vflag_global, vflag_atom);
  });
  results.energies = funnel.scatter(results.energies);
  results.forces = funnel.scatter(results.forces);
  if (vflag_atom) results.atomic_virials = funnel.scatter(results.atomic_virials);
  return results;
}

// The halo is the other ranks' atoms that an edge ends at, each once. Images are shifts.
std::pair<Graph, std::vector<Owner>> PairFerrule::graph_with_halo() {
  Graph graph = empty_graph(*domain);
  homes.resize(atom->nlocal + atom->nghost);
  for (int i : atoms) {
    homes[i] = {vector3(atom->x[i]), {comm->me, static_cast<int>(graph.species.size())}};
    graph.add_atom(homes[i].position, species[atom->type[i]]);
  }
  potential->pad(graph);
  comm->forward_comm(this);

  std::vector<bool> is_reached(homes.size());
  for_each_edge([&](int i, int j) {
    is_reached[j] = true;
    const Vector3 shift = shift_between(homes[j].position, vector3(atom->x[j]), *domain);
    graph.add_edge(homes[i].owner.node, j, shift);
  });
  std::map<Owner, int64_t> others;
  for (size_t j = 0; j < homes.size(); j++) {
    if (is_reached[j] && homes[j].owner.rank != comm->me) others[homes[j].owner];
  }
  std::vector<Owner> halo;
  for (auto &[owner, node] : others) {
    node = graph.species.size() + halo.size();
    halo.push_back(owner);
  }
  for (int64_t &j : graph.neighbours) {
    const Owner owner = homes[j].owner;
    j = owner.rank == comm->me ? owner.node : others[owner];
  }
  return {std::move(graph), std::move(halo)};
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

void PairFerrule::tally(const Results &results) {
  for (size_t node = 0; node < atoms.size(); node++) {
    const int i = atoms[node];
    for (int k = 0; k < 3; k++) atom->f[i][k] += energy_unit * results.forces[node][k];
    if (eflag_global) eng_vdwl += energy_unit * results.energies[node];
    if (eflag_atom) eatom[i] += energy_unit * results.energies[node];
    if (!vflag_atom) continue;
    const auto ordered = in_lammps_order(results.atomic_virials[node]);
    for (int k = 0; k < 6; k++) vatom[i][k] += energy_unit * ordered[k];
  }
  if (!vflag_global) return;
  const auto ordered = in_lammps_order(results.virial);
  for (int k = 0; k < 6; k++) virial[k] += energy_unit * ordered[k];
}

int PairFerrule::pack_forward_comm(int count, int *sent, double *buffer, int, int *) {
  for (int k = 0; k < count; k++) {
    std::memcpy(buffer + k * REALS_IN_A_HOME, &homes[sent[k]], sizeof(Home));
  }
  return count * REALS_IN_A_HOME;
}

void PairFerrule::unpack_forward_comm(int count, int first, double *buffer) {
  if (count) std::memcpy(&homes[first], buffer, count * sizeof(Home));
}

// Every rank calls this. If `work` throws on any, all get that rank's failure.
std::optional<ferrule::Error> PairFerrule::failure_of_any_rank(const std::function<void()> &work) {
  std::string message;
  const int ranks = comm->nprocs, none = 2 * ranks;
  int own = none, failed, status = FERRULE_OK;
  try {
    work();
  } catch (const ferrule::Error &failure) {
    message = failure.what();
    status = failure.status();
    const bool is_echo = message.find("failed on another rank") != std::string::npos;
    own = comm->me + ranks * is_echo;
  } catch (const std::exception &failure) {  // The others may be waiting in an exchange.
    error->one(FLERR, "pair_style ferrule: {}", failure.what());
  }
  MPI_Allreduce(&own, &failed, 1, MPI_INT, MPI_MIN, world);
  if (failed == none) return std::nullopt;
  failed %= ranks;
  int size = static_cast<int>(message.size());
  MPI_Bcast(&status, 1, MPI_INT, failed, world);
  MPI_Bcast(&size, 1, MPI_INT, failed, world);
  message.resize(size);
  MPI_Bcast(message.data(), size, MPI_CHAR, failed, world);
  return ferrule::Error(static_cast<ferrule_status>(status), message);
}

void PairFerrule::together(const std::function<void()> &work) {
  const auto failure = failure_of_any_rank(work);
  if (failure) error->all(FLERR, "pair_style ferrule: {}", failure->what());
}
