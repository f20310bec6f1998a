compiler = meson.get_compiler('c')
capi_includes = include_directories('.', 'include', 'native')

subdir('native')

base_sources = files(
  'base/array.c',
  'base/error.c',
  'base/handle.c',
  'base/openmp.c',
  'base/profile.c',
  'base/threads.c',
  'base/version.c',
)
host_sources = files(
  'host/blas.c',
  'host/libraries.c',
  'host/torch_memory.c',
)
python_sources = files(
  'python/environment.c',
  'python/guard.c',
  'python/interpreter.c',
  'python/runtime.c',
)
api_sources = files(
  'api/autograd.c',
  'api/calls.c',
  'api/collectives.c',
  'api/devices.c',
  'api/dict.c',
  'api/dlpack.c',
  'api/load.c',
  'api/model.c',
  'api/queries.c',
  'api/tensor.c',
  'api/training.c',
)

build_python = run_command(
  python,
  '-c',
  'import os, sys; print(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))',
  check: true,
).stdout().strip()

exports = meson.current_source_dir() / 'exports.map'

libferrule = shared_library(
  'ferrule',
  base_sources + host_sources + python_sources + api_sources,
  include_directories: capi_includes,
  c_args: [
    '-DFERRULE_VERSION="@0@"'.format(meson.project_version()),
    '-DFERRULE_PYTHON_VERSION="@0@"'.format(python.language_version()),
    '-DFERRULE_PYTHON_ABI="@0@"'.format(python.get_variable('LDVERSION')),
    '-DFERRULE_BUILD_PYTHON="@0@"'.format(build_python),
    '-fno-semantic-interposition',
  ],
  dependencies: [
    native_dep,
    python.dependency().partial_dependency(compile_args: true, includes: true),
    dependency('threads'),
    dependency('dl'),
    compiler.find_library('m'),
  ],
  # nodelete: Python cannot be unloaded, so neither can the library that started it.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'],
  link_depends: exports,
  install: true,
  install_dir: package_dir / 'lib',
)

install_subdir('include', install_dir: package_dir)

cffi_headers = files(
  'include/ferrule.h',
  'base/for_python.h',
  'host/for_python.h',
  'native/probe.h',
  'python/bridge.h',
)
