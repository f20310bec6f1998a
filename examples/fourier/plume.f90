!> plume SIDE STEPS FILE
!>
!> A Fourier operator carries a tracer across a periodic square in long steps, and the solver adds
!> what a chimney emits during each. FILE gets the emission of a step, and then the last field.
program plume
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: transport
  real, allocatable :: tracer(:, :, :, :), moved(:, :, :, :), emission(:, :)
  integer :: side, steps, step, i, j, unit
  character(256) :: argument

  call get_command_argument(1, argument)
  read (argument, *) side
  call get_command_argument(2, argument)
  read (argument, *) steps

  allocate (emission(side, side))
  do concurrent (i = 1:side, j = 1:side)
    emission(i, j) = exp(-80 * ((real(i) / side - 0.35)**2 + (real(j) / side - 0.35)**2))
  end do

  ! One bundle serves any grid. torch sees these arrays as [1, 1, side, side].
  call transport%load("transport.fpef")
  allocate (tracer(side, side, 1, 1), moved(side, side, 1, 1), source=0.0)
  do step = 1, steps
    call transport%forward(tracer, moved)
    tracer(:, :, 1, 1) = moved(:, :, 1, 1) + emission
  end do
  call transport%release()

  call get_command_argument(3, argument)
  open (newunit=unit, file=trim(argument), access="stream", status="replace")
  write (unit) emission, tracer
  close (unit)
end program plume
