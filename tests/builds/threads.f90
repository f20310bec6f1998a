!> Threads share models, each with arrays of a shape of its own. The modules know nothing of OpenMP.
program threads
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model, ferrule_view
  use ftorch, only: torch_kCPU, torch_model, torch_model_forward, torch_model_load, torch_tensor, &
    torch_tensor_from_array
  implicit none (type, external)
  type(ferrule_model) :: net
  type(torch_model) :: model
  integer :: task, wrong

  call net%load("dense.fpef")
  call torch_model_load(model, "dense.fpef", torch_kCPU)
  wrong = 0
  !$omp parallel do num_threads(4) schedule(static, 1) reduction(+:wrong)
  do task = 1, 40000
    wrong = wrong + count_wrong(1 + mod(task, 7), real(task, real32))
  end do
  print "(i0, a)", wrong, " wrong"

contains

  recursive integer function count_wrong(columns, first) result(wrong)
    integer, intent(in) :: columns
    real(real32), intent(in) :: first
    real(real32), allocatable, target :: x(:, :), y(:, :), rows(:, :), results(:, :)
    type(torch_tensor) :: inputs(1), outputs(1)
    character(:), allocatable :: message
    real(real32) :: expected(2, columns)
    integer :: stat

    allocate (x(3, columns), y(3, columns), rows(columns, 3), results(columns, 2))
    x = spread([first, 1.0_real32, 2.0_real32], 2, columns)
    rows = transpose(x)
    expected = spread([first + 9, first - 1], 2, columns)

    call net%forward(x, y(::2, :))
    wrong = count(y(::2, :) /= expected)
    call net%forward([ferrule_view(x)], [ferrule_view(y(2:, :))])
    wrong = wrong + count(y(2:, :) /= expected)
    call net%forward(x, y, stat, message)
    if (index(message, "(3, "//achar(iachar("0") + columns)//")") == 0) wrong = wrong + 1

    call torch_tensor_from_array(inputs(1), rows, torch_kCPU)
    call torch_tensor_from_array(outputs(1), results, torch_kCPU)
    call torch_model_forward(model, inputs, outputs)
    wrong = wrong + count(results /= transpose(expected))
  end function count_wrong

end program threads
