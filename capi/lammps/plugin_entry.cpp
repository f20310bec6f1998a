// Registers the pair style with a running LAMMPS. A build into LAMMPS leaves this file out.
// `ferrule lammps` defines the BUILT_FOR_ macros, from what that LAMMPS says of itself.
#include <mpi.h>

#include <cstdio>

#include <library.h>

#include "pair_ferrule.h"

#if defined(OPEN_MPI) != BUILT_FOR_OPEN_MPI
#error "This mpi.h is not that of LAMMPS's MPI. Set MPICXX to the mpicxx of the one that it uses."
#endif

namespace {

// LAMMPS's record of a plugin, whose header its packages leave out.
struct Registration {
  const char *version, *style, *name, *info, *author;
  void *(*create)(void *lmp);
  void *handle;
};

void *create(void *lmp) {
  return new LAMMPS_NS::PairFerrule(static_cast<LAMMPS_NS::LAMMPS *>(lmp));
}

}  // namespace

extern "C" void lammpsplugin_init(void *lmp, void *handle, void *registrar) {
  // Classes differ between builds, so only the C interface is safe to ask.
  if (lammps_version(lmp) != BUILT_FOR_VERSION ||
      lammps_extract_setting(lmp, "tagint") != sizeof(LAMMPS_NS::tagint)) {
    std::fprintf(stderr,
                 "pair_style ferrule was built for another LAMMPS (%d) than this one (%d), so it "
                 "is not loaded. Name this one with `ferrule lammps --lammps`.\n",
                 BUILT_FOR_VERSION, lammps_version(lmp));
    return;
  }
  Registration plugin = {nullptr,   "pair", "ferrule", "pair_style ferrule",
                         "Ferrule", create, handle};
  plugin.version = static_cast<LAMMPS_NS::LAMMPS *>(lmp)->version;
  reinterpret_cast<void (*)(Registration *, void *)>(registrar)(&plugin, lmp);
}
