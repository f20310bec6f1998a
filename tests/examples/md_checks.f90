!> Prints quantities of the molecular-dynamics example that must agree, one name and value a line.
program md_checks
  use, intrinsic :: iso_fortran_env, only: real64
  use atoms, only: atomic_system, crystal, evaluate
  use ferrule, only: ferrule_model
  implicit none (type, external)
  real(real64), parameter :: h = 1.0e-6_real64, cutoff = 2.5_real64
  type(ferrule_model) :: potential
  type(atomic_system) :: small, large, changed
  character(4096) :: path
  integer :: i, axis

  call get_command_argument(1, path)
  call potential%load(path)

  ! Its box is smaller than the cutoff, so each atom sees images of itself.
  small = shaken(cells=1)
  call evaluate(potential, small)
  call show("small_energy", [small%energy])
  call show("small_edges", [real(small%edges, real64)])
  call show("small_positions", [small%positions])
  call show("small_forces", [small%forces])
  large = shaken(cells=2)
  call evaluate(potential, large)
  call show("large_energy", [large%energy])
  call show("large_forces", [large%forces])

  changed = small
  changed%positions(:, 2) = changed%positions(:, 2) + [5, -3, 1]*small%box
  call evaluate(potential, changed)
  call show("wrapped_energy", [changed%energy])

  call show("virial", [(small%virial(i, i), i=1, 3)])
  do axis = 1, 3
    call show("minus_strain_derivative", [(strained(axis, -h) - strained(axis, h))/(2*h)])
  end do

  changed = crystal(cells=1, spacing=20.0_real64, cutoff=cutoff)
  call evaluate(potential, changed)
  call show("gas_edges", [real(changed%edges, real64)])
  call show("gas_energy", [changed%energy])
  call show("gas_forces_and_virial", [changed%forces, changed%virial])

contains

  !> Each cube's four atoms are moved alike.
  type(atomic_system) function shaken(cells)
    integer, intent(in) :: cells
    integer :: k

    shaken = crystal(cells, spacing=1.7_real64, cutoff=cutoff)
    shaken%positions = shaken%positions + reshape( &
      [(sin(real(mod(k, 12)**2, real64))/10, k=1, size(shaken%positions))], shape(shaken%positions))
  end function shaken

  real(real64) function strained(along, strain)
    integer, intent(in) :: along
    real(real64), intent(in) :: strain
    type(atomic_system) :: system

    system = small
    system%box(along) = system%box(along)*(1 + strain)
    system%positions(along, :) = system%positions(along, :)*(1 + strain)
    call evaluate(potential, system)
    strained = system%energy
  end function strained

  subroutine show(name, values)
    character(*), intent(in) :: name
    real(real64), intent(in) :: values(:)
    integer :: k

    print "(a, es25.16e3)", (name, values(k), k=1, size(values))
  end subroutine show

end program md_checks
