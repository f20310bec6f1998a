!> md POTENTIAL STEPS: melts a crystal at constant energy, by velocity Verlet in reduced units.
program md
  use, intrinsic :: iso_fortran_env, only: real64
  use atoms, only: atomic_system, crystal, evaluate
  use ferrule, only: ferrule_model
  implicit none (type, external)
  real(real64), parameter :: dt = 0.002_real64, start_temperature = 2
  type(ferrule_model) :: potential
  type(atomic_system) :: system
  real(real64), allocatable :: velocities(:, :)
  real(real64) :: cutoff, start_energy, largest_drift
  character(4096) :: path, argument
  integer :: step, steps, n

  if (command_argument_count() /= 2) error stop "usage: md POTENTIAL STEPS"
  call get_command_argument(1, path)
  call get_command_argument(2, argument)
  read (argument, *) steps

  call potential%load(path)
  call potential%attribute("cutoff", cutoff)
  system = crystal(cells=3, spacing=1.7_real64, cutoff=cutoff)
  n = size(system%species)
  call draw_velocities()
  call evaluate(potential, system)
  start_energy = total_energy()
  largest_drift = 0

  print "(a8, a8, 3a18)", "step", "edges", "temperature", "pressure", "energy per atom"
  do step = 1, steps
    velocities = velocities + dt/2*system%forces
    system%positions = system%positions + dt*velocities
    call evaluate(potential, system)
    velocities = velocities + dt/2*system%forces
    largest_drift = max(largest_drift, abs(total_energy() - start_energy))
    if (mod(step, max(steps/10, 1)) == 0) then
      print "(2i8, 3f18.10)", step, system%edges, temperature(), pressure(), total_energy()/n
    end if
  end do
  print "(a, es9.2)", "Largest change in energy per atom:", largest_drift/n
  print "(2a)", "Engine: ", potential%engine()
  call potential%release()

contains

  !> The same in every run, with no net momentum.
  subroutine draw_velocities()
    integer :: i

    velocities = reshape([(sin(real(i*i, real64)), i=1, 3*n)], [3, n])
    velocities = velocities - spread(sum(velocities, 2)/n, 2, n)
    velocities = velocities*sqrt(start_temperature/temperature())
  end subroutine draw_velocities

  real(real64) function temperature()
    temperature = sum(velocities**2)/(3*(n - 1))
  end function temperature

  real(real64) function pressure()
    integer :: i

    pressure = (sum(velocities**2) + sum([(system%virial(i, i), i=1, 3)]))/(3*product(system%box))
  end function pressure

  real(real64) function total_energy()
    total_energy = system%energy + sum(velocities**2)/2
  end function total_energy

end program md
