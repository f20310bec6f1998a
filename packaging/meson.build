guard = is_package ? 'guard' : 'ferrule/guard'
ftorch_version = '1.1.0'

if is_package
  # Module files belong to one compiler, so the wheel ships the Fortran sources. A checkout that has
  # been worked in also holds caches and stale modules, which must stay behind.
  foreach folder, patterns : {
    'fortran': ['*.[fF]90', '*.inc', 'sources.txt'],
    'pyruntime/ferrule': ['*.py', 'py.typed'],
  }
    path = meson.project_source_root() / folder
    strays = run_command(python, files('strays.py'), path, patterns, check: true)
    install_subdir(
      path,
      install_dir: folder == 'fortran' ? fortran_dir : package_dir,
      strip_directory: true,
      exclude_files: strays.stdout().splitlines(),
    )
  endforeach
  install_data('ftorch.ld', install_dir: library_dir, rename: 'libftorch.a')
else
  install_subdir('../fortran', install_dir: fortran_dir, strip_directory: true)
endif

install_data('guard/f951', install_dir: library_dir / guard, install_mode: 'rwxr-xr-x')

# A wheel does not know where it will be installed.
settings = {
  'VERSION': meson.project_version(),
  'FORTRAN_SOURCES': ' '.join(fortran_names),
  'GUARD': guard,
  'INCLUDE_DIR': is_package ? '../include' : include_dir,
  'FORTRAN_DIR': is_package ? '../fortran' : fortran_dir,
  'PC_PREFIX': is_package ? '${pcfiledir}/../..' : get_option('prefix'),
  'PC_LIBRARY_DIR': is_package ? '${prefix}/lib' : library_dir,
  'PC_INCLUDE_DIR': is_package ? '${prefix}/include' : include_dir,
  'PC_FORTRAN_DIR': is_package ? '${prefix}/fortran' : fortran_dir,
}

# CMake looks for FTorch only in folders of that name, so here it hides no real one.
cmake_dir = library_dir / 'cmake/Ferrule'
install_data('FTorchConfig.cmake', install_dir: cmake_dir)

# Each has a template, a folder, a name and settings of its own.
templates = {
  'pkg-config': ['ferrule.pc.in', library_dir / 'pkgconfig', 'ferrule.pc', {}],
  'config': ['FerruleConfig.cmake.in', cmake_dir, 'FerruleConfig.cmake', {}],
  'version': ['version.cmake.in', cmake_dir, 'FerruleConfigVersion.cmake', {}],
  'ftorch-version': [
    'version.cmake.in',
    cmake_dir,
    'FTorchConfigVersion.cmake',
    {'VERSION': ftorch_version},
  ],
}

if is_package
  # CMake looks beside the folders on PATH, so with a signpost an active environment needs no hint.
  signpost_dir = get_option('datadir') / 'share/cmake/Ferrule'
  templates += {
    'signpost': [
      'signpost.cmake.in',
      signpost_dir,
      'FerruleConfig.cmake',
      {'PYTHON_VERSION': python.language_version()},
    ],
    'signpost-version': ['version.cmake.in', signpost_dir, 'FerruleConfigVersion.cmake', {}],
  }
endif

foreach name, file : templates
  filled = configure_file(
    input: file[0],
    output: name,
    configuration: settings + file[3],
    format: 'cmake@',
  )
  install_data(filled, install_dir: file[1], rename: file[2])
endforeach
