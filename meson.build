project(
  'ferrule',
  'c',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release'],
)

add_project_arguments('-D_GNU_SOURCE', language: 'c')

compiler = meson.get_compiler('c')
fs = import('fs')

# pip always brings cffi. Without it this is a build by Meson alone, which runs bundles only.
python = import('python').find_installation(
  modules: ['cffi'],
  pure: false,
  required: get_option('package'),
)
is_package = python.found()

if is_package
  package_dir = python.get_install_dir() / 'ferrule'
  library_dir = package_dir / 'lib'
  include_dir = package_dir / 'include'
  fortran_dir = package_dir / 'fortran'
else
  library_dir = get_option('prefix') / get_option('libdir')
  include_dir = get_option('prefix') / get_option('includedir')
  fortran_dir = get_option('prefix') / get_option('datadir') / 'ferrule/fortran'
endif

summary('Runs', is_package ? 'all models' : 'bundles only: there is no Python package')

fortran_names = fs.read('fortran/sources.txt').split()

subdir('capi')
install_subdir('capi/lammps', install_dir: is_package ? package_dir : get_option('datadir') / 'ferrule')
subdir('packaging')
if is_package
  subdir('pyruntime')
elif add_languages('fortran', required: get_option('fortran'), native: false)
  subdir('packaging/modules')
endif
