fs = import('fs')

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
    install_dir: package_dir / (folder == 'fortran' ? 'fortran' : ''),
    strip_directory: true,
    exclude_files: strays.stdout().splitlines(),
  )
endforeach

install_data('guard/f951', install_dir: package_dir / 'lib/guard', install_mode: 'rwxr-xr-x')

settings = {
  'VERSION': meson.project_version(),
  'PYTHON_VERSION': python.language_version(),
  'FORTRAN_SOURCES': ' '.join(fs.read('../fortran/sources.txt').split()),
}

cmake_dir = package_dir / 'lib/cmake/Ferrule'
install_data('FerruleConfig.cmake', install_dir: cmake_dir)

# CMake looks beside the folders on PATH, so with a signpost an active environment needs no hint.
signpost_dir = get_option('datadir') / 'share/cmake/Ferrule'

foreach name, file : {
  'pkg-config': ['ferrule.pc.in', package_dir / 'lib/pkgconfig', 'ferrule.pc'],
  'version': ['version.cmake.in', cmake_dir, 'FerruleConfigVersion.cmake'],
  'signpost': ['signpost.cmake.in', signpost_dir, 'FerruleConfig.cmake'],
  'signpost-version': ['version.cmake.in', signpost_dir, 'FerruleConfigVersion.cmake'],
}
  filled = configure_file(input: file[0], output: name, configuration: settings, format: 'cmake@')
  install_data(filled, install_dir: file[1], rename: file[2])
endforeach
