capi_includes = include_directories('.', 'include', 'native')

subdir('native')

base_sources = files(
  'base/array.c',
  'base/bad_values.c',
  'base/bytes.c',
  'base/error.c',
  'base/writing.c',
  'base/handle.c',
  'base/openmp.c',
  'base/options.c',
  'base/profile.c',
  'base/seed.c',
  'base/sha256.c',
  'base/threads.c',
  'base/version.c',
)
host_sources = files(
  'host/blas.c',
  'host/libraries.c',
  'host/stream_locale.c',
  'host/torch_memory.c',
)
python_sources = files(
  'python/forks.c',
  'python/guard.c',
  'python/runtime.c',
)
ranks_sources = files('ranks/arrays.c', 'ranks/ballot.c', 'ranks/mpi.c')
model_sources = files(
  'model/bundle.c',
  'model/cache.c',
  'model/derivative_call.c',
  'model/dispatch.c',
  'model/files.c',
  'model/learned.c',
  'model/loans.c',
  'model/model.c',
  'model/packed_file.c',
  'model/probe.c',
  'model/programs.c',
  'model/state_file.c',
  'model/store.c',
  'model/stored.c',
)
training_sources = files(
  'training/batch.c',
  'training/changes.c',
  'training/checkpoint.c',
  'training/export.c',
  'training/gradients.c',
  'training/joining.c',
  'training/optimizer.c',
  'training/outline.c',
  'training/pieces.c',
  'training/progress.c',
  'training/settings.c',
  'training/team.c',
  'training/trainer.c',
  'training/twister.c',
  'training/updates.c',
)
api_sources = files(
  'api/autograd.c',
  'api/calls.c',
  'api/capture.c',
  'api/collectives.c',
  'api/derivatives.c',
  'api/deferred.c',
  'api/devices.c',
  'api/dict.c',
  'api/dlpack.c',
  'api/ftorch_rules.c',
  'api/load.c',
  'api/npz.c',
  'api/origins.c',
  'api/queries.c',
  'api/read_only.c',
  'api/routes.c',
  'api/split.c',
  'api/tensor.c',
  'api/training.c',
)

# These alone need Python's headers. python/absent.c stands in for them where there is no Python.
embedding_sources = files('python/environment.c', 'python/interpreter.c')

libraries = [dependency('threads'), dependency('dl'), compiler.find_library('m')]

# Cached plans are kept apart by this, since two builds of one version may compile differently.
build_name = meson.project_version()
if is_package
  digest = run_command(python, files('../packaging/digest.py'), meson.project_source_root(), check: true)
  build_name += '-' + digest.stdout().strip()
endif
build_header = configure_file(output: 'build_name.h', configuration: {'BUILD_NAME': '"@0@"'.format(build_name)})

common = static_library(
  'common',
  base_sources + host_sources + python_sources + ranks_sources + model_sources + training_sources + api_sources,
  include_directories: capi_includes,
  c_args: ['-DFERRULE_VERSION="@0@"'.format(meson.project_version()), '-fno-semantic-interposition'],
  dependencies: [native_dep, libraries],
  pic: true,
)

if is_package
  build_python = run_command(
    python,
    '-c',
    'import os, sys; print(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))',
    check: true,
  ).stdout().strip()
  embedding = declare_dependency(
    sources: embedding_sources,
    compile_args: [
      '-DFERRULE_PYTHON_VERSION="@0@"'.format(python.language_version()),
      '-DFERRULE_PYTHON_ABI="@0@"'.format(python.get_variable('LDVERSION')),
      '-DFERRULE_BUILD_PYTHON="@0@"'.format(build_python),
    ],
    dependencies: python.dependency().partial_dependency(compile_args: true, includes: true),
  )
else
  embedding = declare_dependency(sources: files('python/absent.c'))
endif

exports = meson.current_source_dir() / 'exports.map'

libferrule = shared_library(
  'ferrule',
  include_directories: capi_includes,
  dependencies: [embedding, libraries],
  link_whole: common,
  link_args: [
    '-Wl,--version-script=' + exports,
    '-Wl,-z,nodelete',  # Python cannot be unloaded, so neither can the library that started it.
    '-Wl,-Bsymbolic-functions',
  ],
  link_depends: exports,
  install: true,
  install_dir: library_dir,
)

shared_library(
  'ferrule_cp2k',
  files('cp2k/host.c', 'cp2k/symbols.c'),
  include_directories: capi_includes,
  dependencies: libraries,
  gnu_symbol_visibility: 'hidden',
  link_with: libferrule,
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN',
  install: true,
  install_dir: library_dir,
)

stand_ins = static_library(
  'stand_ins',
  files('host/no_loader.c', 'python/absent.c'),
  include_directories: capi_includes,
  pic: true,
)

custom_target(
  input: [common, stand_ins, kernel_libraries],
  output: 'libferrule.a',
  command: [
    find_program('seal-archive'),
    '@OUTPUT@',
    find_program('objcopy'),
    find_program('ar'),
    compiler.cmd_array(),
    compiler.get_supported_link_arguments('-flinker-output=nolto-rel'),
    '-Wl,--whole-archive',
    '@INPUT@',
  ],
  install: true,
  install_dir: library_dir,
)

install_subdir('include', install_dir: include_dir, strip_directory: true)

cffi_headers = files(
  'include/ferrule.h',
  'base/for_python.h',
  'host/for_python.h',
  'python/bridge.h',
  'ranks/for_python.h',
  'model/for_python.h',
  'training/for_python.h',
  'api/for_python.h',
)
