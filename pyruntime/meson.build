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
  build_rpath: '$ORIGIN/lib',  # the meson-python of Python 3.8 ignores install_rpath
  override_options: ['warning_level=0', 'optimization=1'],
  subdir: 'ferrule',
  install: true,
)
