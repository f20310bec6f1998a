project(
  'ferrule',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.2',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release'],
)

add_project_arguments('-D_GNU_SOURCE', language: 'c')

python = import('python').find_installation(pure: false)
package_dir = python.get_install_dir() / 'ferrule'

subdir('capi')
subdir('pyruntime')
subdir('packaging')
