# The kernel source is compiled for each instruction set and real kind. select.c picks at run time.
kernel_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  kernel_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
elif host_machine.cpu_family() == 'aarch64'
  kernel_sets += {'neon': []}
endif

kernel_families = {
  'kernels': 'kernels/table.c',
  'rows': 'rows/kernels/row_table.c',
  'sweeps': 'rows/kernels/sweep_table.c',
  'tensors': 'tensors/kernels/tensor_table.c',
  'maps': 'tensors/kernels/map_table.c',
}
# With these GCC interleaves the long chains of a map's vectors. They slow the products down.
family_flags = {
  'maps': meson.get_compiler('c').get_supported_arguments('-fschedule-insns', '-fsched-pressure'),
}

kernel_libraries = []
foreach family, source : kernel_families
  foreach name, flags : kernel_sets
    foreach bits : ['32', '64']
      table = family + '_' + name + '_' + bits
      kernel_libraries += static_library(
        table,
        source,
        # A compiler that fused or reordered arithmetic would break the bit-for-bit promise.
        c_args: flags + family_flags.get(family, []) + [
          '-fno-fast-math',
          '-ffp-contract=off',
          '-fno-math-errno',
          '-DSIMD_' + name.to_upper(),
          '-DREAL_BITS=' + bits,
          '-DTABLE_NAME=' + table,
        ],
        include_directories: [capi_includes, include_directories('.')],
        gnu_symbol_visibility: 'hidden',
        pic: true,
      )
    endforeach
  endforeach
endforeach

native_dep = declare_dependency(
  sources: files(
    'explain.c',
    'forward.c',
    'halo.c',
    'match.c',
    'narrowing.c',
    'plan.c',
    'pool.c',
    'rows/bands.c',
    'rows/chunks.c',
    'rows/execute.c',
    'rows/region_check.c',
    'rows/region_run.c',
    'rows/steps.c',
    'select.c',
    'state.c',
    'tensors/bind.c',
    'tensors/division.c',
    'tensors/forest.c',
    'tensors/indexing.c',
    'tensors/move.c',
    'tensors/patches.c',
    'tensors/prepare.c',
    'tensors/program.c',
    'tensors/run_steps.c',
    'tensors/sorting.c',
    'tensors/stage.c',
    'workspace.c',
  ),
  include_directories: include_directories('.'),
  link_with: kernel_libraries,
  dependencies: [dependency('threads'), meson.get_compiler('c').find_library('m', required: false)],
)
