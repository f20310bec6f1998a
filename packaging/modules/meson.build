# Without the Python package there is no `ferrule fc`, so the modules are built here.
fortran = meson.get_compiler('fortran')
module_dir = include_dir / 'ferrule'

module_sources = []
foreach name : fortran_names
  module_sources += meson.project_source_root() / 'fortran' / name
endforeach

modules = static_library(
  'ferrule_fortran',
  module_sources,
  fortran_args: fortran.get_id() == 'nagfor' ? ['-f2018', '-thread_safe'] : [],
  override_options: ['warning_level=0', 'optimization=2'],
  pic: true,
  install: true,
)
meson.add_install_script('install-modules', modules.full_path() + '.p', module_dir)

rpath = fortran.get_id() == 'nagfor' ? '-Wl,-Wl,,-rpath,,' : '-Wl,-rpath,'
compile_flags = '-I${moduledir}' + (fortran.get_id() == 'gcc' ? ' -B${libdir}/' + guard : '')

# These lie where the linker and pkg-config look only when asked, so that they hide no real FTorch.
install_data('../ftorch.ld', install_dir: module_dir, rename: 'libftorch.a')
foreach name, file : {
  'ferrule-fortran.pc': [meson.project_version(), library_dir / 'pkgconfig'],
  'ftorch.pc': [ftorch_version, module_dir],
}
  configure_file(
    input: 'modules.pc.in',
    output: name,
    configuration: {
      'VERSION': file[0],
      'COMPILER': fortran.get_id() + ' ' + fortran.version(),
      'LIBRARY_DIR': library_dir,
      'MODULE_DIR': module_dir,
      'COMPILE_FLAGS': compile_flags,
      'RPATH': rpath,
    },
    format: 'cmake@',
    install_dir: file[1],
  )
endforeach
