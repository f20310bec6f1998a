!> predict MODEL OUTPUTS: prints the engine, and the results for the 200 rows in x.txt.
program predict
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real :: x(3, 200)
  real, allocatable :: y(:, :)
  character(500) :: path, width
  integer :: unit, outputs

  call get_command_argument(1, path)
  call get_command_argument(2, width)
  read (width, *) outputs
  allocate (y(outputs, size(x, 2)))
  open (newunit=unit, file="x.txt", action="read")
  read (unit, *) x
  call net%load(path)
  call net%forward(x, y)
  print "(a)", net%engine()
  print "(es16.8)", y
end program predict
