!> Atoms in a periodic box, and the forces that a machine-learned potential puts on them.
module atoms
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use ferrule, only: ferrule_model, ferrule_view
  use neighbours, only: neighbour_list
  implicit none (type, external)
  private
  public :: atomic_system, crystal, evaluate

  type :: atomic_system
    real(real64) :: box(3)
    real(real64), allocatable :: positions(:, :)
    integer(int64), allocatable :: species(:)  !! Counted from 0.
    type(neighbour_list) :: list
    ! What `evaluate` finds.
    real(real64), allocatable :: forces(:, :)
    real(real64) :: energy = 0, virial(3, 3) = 0
    integer :: edges = 0
  end type atomic_system

contains

  !> A face-centred cubic crystal of two species, `cells` cubes of side `spacing` along each axis.
  function crystal(cells, spacing, cutoff) result(system)
    integer, intent(in) :: cells
    real(real64), intent(in) :: spacing, cutoff
    type(atomic_system) :: system
    real(real64), parameter :: basis(3, 4) = &
      reshape([0, 0, 0, 1, 1, 0, 1, 0, 1, 0, 1, 1], [3, 4])/2.0_real64
    integer :: a, b, c, site

    system%box = cells*spacing
    system%list%cutoff = cutoff
    allocate (system%positions(3, 4*cells**3), system%species(4*cells**3))
    system%positions(:, :) = spacing*reshape([(((([a, b, c] + basis(:, site), site=1, 4), &
      a=0, cells - 1), b=0, cells - 1), c=0, cells - 1)], shape(system%positions))
    system%species(:) = [(mod(site, 2), site=1, size(system%species))]
  end function crystal

  subroutine evaluate(potential, system)
    type(ferrule_model), intent(in) :: potential
    type(atomic_system), intent(inout), target :: system
    integer(int64), allocatable, target :: edge_index(:, :)
    real(real64), allocatable, target :: shifts(:, :), energies(:, :)
    real(real64), target :: cell(3, 3)
    integer :: axis

    call system%list%find_edges(system%positions, system%box, edge_index, shifts)
    cell = 0
    do axis = 1, 3
      cell(axis, axis) = system%box(axis)
    end do
    allocate (energies(1, size(system%species)))
    system%forces = system%positions  ! for its shape
    call potential%forward( &
      [ferrule_view(system%positions, key="pos"), ferrule_view(edge_index, key="edge_index"), &
      ferrule_view(shifts, key="edge_cell_shift"), ferrule_view(cell, key="cell"), &
      ferrule_view(system%species, key="atom_types")], &
      [ferrule_view(energies, key="atomic_energy"), ferrule_view(system%forces, key="forces"), &
      ferrule_view(system%virial, key="virial")])
    system%energy = sum(energies)
    system%edges = size(shifts, 2)
  end subroutine evaluate

end module atoms
