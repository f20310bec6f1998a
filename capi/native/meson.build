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
  'fields': 'fields/kernels/field_table.c',
  'matrices': 'matrices/kernels/matrix_table.c',
  'abreast': 'matrices/kernels/abreast_table.c',
}
# With these GCC interleaves the long chains of a map's vectors. They slow the products down.
family_flags = {
  'maps': meson.get_compiler('c').get_supported_arguments('-fschedule-insns', '-fsched-pressure'),
  'matrices': ['-O2'], # as fast, and quicker to build
  'abreast': ['-O2'],
}

# A compiler that fused or reordered arithmetic would break the bit-for-bit promise.
exact_flags = ['-fno-fast-math', '-ffp-contract=off', '-fno-math-errno']

kernel_libraries = []
foreach family, source : kernel_families
  foreach name, flags : kernel_sets
    foreach bits : ['32', '64']
      table = family + '_' + name + '_' + bits
      kernel_libraries += static_library(
        table,
        source,
        c_args: flags + family_flags.get(family, []) + exact_flags + [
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

# Products that round their factors to bfloat16. An older compiler leaves them in float32.
bfloat16_flags = ['-mavx512bw', '-mavx512bf16']
has_bfloat16 = 'avx512' in kernel_sets and meson.get_compiler('c').has_multi_arguments(bfloat16_flags)
if has_bfloat16
  kernel_libraries += static_library(
    'rounding_avx512',
    'kernels/pair_table.c',
    c_args: kernel_sets['avx512'] + bfloat16_flags + exact_flags + ['-DSIMD_AVX512', '-DREAL_BITS=32'],
    include_directories: [capi_includes, include_directories('.')],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endif

native_dep = declare_dependency(
  sources: files(
    'explain.c',
    'fields/fields.c',
    'forward.c',
    'halo.c',
    'match.c',
    'matrices/matrices.c',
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
    'stand_ins.c',
    'state.c',
    'tensors/bind.c',
    'tensors/chains.c',
    'tensors/division.c',
    'tensors/indexing.c',
    'tensors/move.c',
    'tensors/patches.c',
    'tensors/ports.c',
    'tensors/prepare.c',
    'tensors/prepare_maps.c',
    'tensors/prepare_products.c',
    'tensors/program.c',
    'tensors/run_steps.c',
    'tensors/sorting.c',
    'tensors/stage.c',
    'workspace.c',
  ),
  include_directories: include_directories('.'),
  compile_args: has_bfloat16 ? ['-DHAS_BFLOAT16'] : [],
  link_with: kernel_libraries,
  dependencies: [dependency('threads'), meson.get_compiler('c').find_library('m', required: false)],
)
