compiler = meson.get_compiler('c')
capi_includes = include_directories('include', 'src', 'native')

subdir('native')

build_python = run_command(
  python,
  '-c',
  'import os, sys; print(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))',
  check: true,
).stdout().strip()

exports = meson.current_source_dir() / 'exports.map'

libferrule = shared_library(
  'ferrule',
  files(
    'src/array.c',
    'src/autograd.c',
    'src/blas.c',
    'src/bundle.c',
    'src/collectives.c',
    'src/devices.c',
    'src/dict.c',
    'src/dlpack.c',
    'src/environment.c',
    'src/error.c',
    'src/forward.c',
    'src/guard.c',
    'src/handle.c',
    'src/interpreter.c',
    'src/libraries.c',
    'src/load.c',
    'src/model.c',
    'src/openmp.c',
    'src/profile.c',
    'src/queries.c',
    'src/runtime.c',
    'src/tensor.c',
    'src/threads.c',
    'src/torch_memory.c',
    'src/training.c',
  ),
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

cffi_headers = files('include/ferrule.h', 'src/bridge.h', 'native/probe.h')
