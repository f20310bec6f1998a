cffi_source = custom_target(
  input: ['build_cffi.py', cffi_headers],
  output: '_cffi.c',
  command: [python, '@INPUT@', '@OUTPUT@'],
)

python.extension_module(
  '_cffi',
  cffi_source,
  include_directories: capi_includes,
  link_with: libferrule,
  install_rpath: '$ORIGIN/lib',
  override_options: ['warning_level=0', 'optimization=1'],
  subdir: 'ferrule',
  install: true,
)

install_subdir('ferrule', install_dir: python.get_install_dir())
