#include "ferrule_potential.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <locale>
#include <sstream>

namespace ferrule {
namespace {

[[noreturn]] void fail(const std::string &path, const std::string &message) {
  throw Error(FERRULE_ERROR_FILE, path + ": " + message);
}

std::ifstream open_file(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  if (file) file.peek();  // a folder opens, but cannot be read
  if (!file) {
    fail(path, std::string("cannot be opened (") + std::strerror(errno) + "). Check the path.");
  }
  return file;
}

bool is_converted(const std::string &path) {
  // Makers' files are zip archives, whose metadata only Python can read.
  char head[2] = {};
  open_file(path).read(head, sizeof head);
  const char *version;
  return std::string(head, sizeof head) != "PK" &&
         ferrule_file_metadata(path.c_str(), "potential_version", &version, nullptr) == FERRULE_OK;
}

std::string name_by_content(const std::string &path) {
  std::ostringstream copy;
  copy << open_file(path).rdbuf();
  const std::string content = copy.str();
  return std::to_string(std::hash<std::string>{}(content)) + "-" + std::to_string(content.size());
}

std::string shell_word(const std::string &text) {
  std::string word = "'";
  for (char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string output_of(const std::string &command) {
  FILE *pipe = popen(command.c_str(), "r");
  if (!pipe) return "";
  std::string output;
  for (int letter; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  pclose(pipe);
  return output;
}

// `ferrule lammps` names a folder of converted files, and a command that adds one to it. So Python
// runs in a process of its own, and only for a file that is new.
std::string converted(const std::string &path) {
  if (is_converted(path)) return path;
  const char *folder = std::getenv("FERRULE_INTERNAL_LAMMPS_FOLDER");
  const char *command = std::getenv("FERRULE_INTERNAL_LAMMPS_CONVERT");
  if (!folder || !command) {
    fail(path,
         "is not a bundle from `ferrule potential`. Convert it with that command, or start LAMMPS "
         "with `ferrule lammps`.");
  }
  const std::string name = name_by_content(path), entry = folder + ("/" + name);
  if (access(entry.c_str(), R_OK) == 0) return entry;
  const std::string complaint =
      output_of(command + (" " + shell_word(path)) + " " + shell_word(entry) + " </dev/null");
  if (access(entry.c_str(), R_OK) != 0) {
    if (!complaint.empty()) throw Error(FERRULE_ERROR_FILE, complaint);
    fail(path, "its conversion was cut short. Run `ferrule potential` on it to see why.");
  }
  if (name_by_content(path) != name) {
    unlink(entry.c_str());
    fail(path, "was written to while it was read. Run again once it is complete.");
  }
  return entry;
}

template <class T>
std::vector<T> words(const std::string &text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  return {std::istream_iterator<T>(stream), std::istream_iterator<T>()};
}

// Vectors and matrices lie in memory as plain doubles.
template <class T>
double *reals(const T *values) {
  return reinterpret_cast<double *>(const_cast<T *>(values));
}

}  // namespace

void Graph::add_atom(const Vector3 &position, int64_t kind) {
  positions.push_back(position);
  species.push_back(kind);
}

void Graph::add_edge(int64_t centre, int64_t neighbour, const Vector3 &shift) {
  centres.push_back(centre);
  neighbours.push_back(neighbour);
  shifts.push_back(shift);
}

Potential::Potential(const std::string &path) : path_(path), model_(converted(path)) {
  if (model_.metadata("potential_version") != "1") {
    fail(path, "is from a later release of Ferrule. Upgrade, or convert the maker's file again.");
  }
  cutoff_ = words<double>(model_.metadata("r_max")).at(0);
  ignores_lone_atoms_ = model_.metadata("ignores_lone_atoms") == "1";
  has_atomic_virial_ = model_.metadata("results").find("atomic_virial") != std::string::npos;
}

int64_t Potential::species_of(const std::string &element) const {
  const std::string known = model_.metadata("type_names");
  const auto names = words<std::string>(known);
  const auto found = std::find(names.begin(), names.end(), element);
  if (found == names.end()) {
    fail(path_, "has no element \"" + element + "\". Use a model that has, or one of: " + known);
  }
  return found - names.begin();
}

std::string Potential::description() const {
  return path_ + " is " + model_.metadata("family") + " with a cutoff of " +
         model_.metadata("r_max") + " Angstrom, on the " + model_.engine() + " engine";
}

void Potential::pad(Graph &graph) const {
  while (ignores_lone_atoms_ && graph.species.size() < 2) graph.add_atom({}, 0);
}

Results Potential::evaluate(const Graph &graph, const ferrule_halo *halo, bool with_virial,
                            bool with_atomic_virials) const {
  const int64_t atoms = graph.species.size(), edges = graph.centres.size();
  Results results;
  if (atoms == 0 && !halo) return results;
  results.energies.resize(atoms);
  results.forces.resize(atoms);
  results.atomic_virials.resize(atoms);

  std::vector<int64_t> ends = graph.centres;
  ends.insert(ends.end(), graph.neighbours.begin(), graph.neighbours.end());
  const Model::Arrays inputs = {
      view(reals(graph.positions.data()), {atoms, 3}, "pos"), view(ends, {2, edges}, "edge_index"),
      view(reals(graph.shifts.data()), {edges, 3}, "edge_cell_shift"),
      view(reals(&graph.cell), {3, 3}, "cell"), view(graph.species, {atoms}, "atom_types")};
  Model::Arrays outputs = {view(results.energies, {atoms, 1}, "atomic_energy"),
                           view(reals(results.forces.data()), {atoms, 3}, "forces")};
  if (with_virial) outputs.push_back(view(reals(&results.virial), {1, 3, 3}, "virial"));
  if (with_atomic_virials) {
    outputs.push_back(view(reals(results.atomic_virials.data()), {atoms, 3, 3}, "atomic_virial"));
  }
  if (halo) {
    check(ferrule_model_forward_split(model_.handle(), halo, inputs.data(), inputs.size(),
                                      outputs.data(), outputs.size()));
  } else {
    model_.forward(inputs, outputs);
  }
  return results;
}

}  // namespace ferrule
