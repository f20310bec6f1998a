# meson setup build --pkg-config-path="$(ferrule config --pkgconfigdir)" && meson compile -C build
project('host', 'c', 'fortran')

ferrule = dependency('ferrule', version: '>=0.1')

if meson.get_compiler('fortran').get_id() == 'gcc'
  add_project_arguments('-B' + ferrule.get_variable('guarddir'), language: 'fortran')
endif

module_sources = []
foreach name : ferrule.get_variable('fortran_sources').split()
  module_sources += ferrule.get_variable('fortrandir') / name
endforeach
modules = static_library('ferrule_fortran', module_sources)

executable('fortran_host', '../host.f90', link_with: modules, dependencies: ferrule, install: true)
executable('c_host', '../../c/forward.c', dependencies: ferrule, install: true)
