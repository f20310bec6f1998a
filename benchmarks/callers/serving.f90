!> What all callers share: their arrays, the timing loop, and the commands of harness/callers.py.
module serving
  use, intrinsic :: iso_c_binding, only: c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: input_unit, int64, output_unit, real32, real64
  implicit none (type, external)
  private
  public :: array, contender, model_request, serve

  !> An input or an output. One of its allocatable arrays holds the values.
  type :: array
    character(:), allocatable :: key, dtype, file
    integer(int64), allocatable :: extents(:)
    real(real32), allocatable :: real32_2(:, :), real32_3(:, :, :)
    real(real32), allocatable :: real32_4(:, :, :, :), real32_5(:, :, :, :, :)
    real(real64), allocatable :: real64_2(:, :), real64_3(:, :, :)
    integer(int64), allocatable :: int64_1(:), int64_2(:, :)
    type(c_ptr) :: address
  end type array

  type :: model_request
    character(32) :: style  !! How the model is called. Each program knows its own styles.
    character(32) :: engine
    integer :: threads
    logical :: is_potential  !! It takes a dict, and is frozen as CP2K freezes it.
    character(4096) :: path
  end type model_request

  !> One way to call one model. Its constructor loads the model.
  type, abstract :: contender
    type(array), pointer :: inputs(:) => null(), outputs(:) => null()
  contains
    procedure(action), deferred :: bind_arrays  !! Follows each change of arrays. Not timed.
    procedure(action), deferred :: step  !! One call, from the inputs to the outputs. Timed.
  end type contender

  type :: slot
    class(contender), allocatable :: it
  end type slot

  abstract interface
    subroutine action(self)
      import :: contender
      implicit none (type, external)
      class(contender), intent(inout) :: self
    end subroutine action

    subroutine constructor(request, new)
      import :: contender, model_request
      implicit none (type, external)
      type(model_request), intent(in) :: request
      class(contender), allocatable, intent(out) :: new
    end subroutine constructor
  end interface

contains

  !> Answers each command on standard input with one line: the seconds that it took.
  subroutine serve(construct)
    procedure(constructor) :: construct
    type(slot) :: slots(256)
    type(model_request) :: request
    character(8) :: command
    integer :: id, status
    integer(int64) :: calls, i, start, finish, rate

    do
      read (input_unit, *, iostat=status) command, id, calls
      if (status /= 0) exit
      call system_clock(start, rate)
      select case (command)
      case ("open")
        read (input_unit, *) request%style, request%engine, request%threads, request%is_potential
        read (input_unit, "(a)") request%path
        call construct(request, slots(id)%it)
      case ("bind")
        call load_arrays(slots(id)%it%inputs)
        call load_arrays(slots(id)%it%outputs)
        call slots(id)%it%bind_arrays()
      case ("time")
        do i = 1, calls
          call slots(id)%it%step()
        end do
      case ("save")
        call save_arrays(slots(id)%it%outputs)
      case default
        error stop "unknown command"
      end select
      call system_clock(finish)
      write (output_unit, "(a, es24.16)") "seconds", real(finish - start, real64)/rate
      flush (output_unit)
    end do
  end subroutine serve

  subroutine load_arrays(arrays)
    type(array), pointer, intent(inout) :: arrays(:)
    integer :: count, i

    read (input_unit, *) count
    if (associated(arrays)) deallocate (arrays)
    allocate (arrays(count))
    do i = 1, count
      call load_array(arrays(i))
    end do
  end subroutine load_arrays

  subroutine load_array(new)
    type(array), intent(out), target :: new
    character(64) :: key, dtype
    character(4096) :: file
    integer(int64) :: n(5)
    integer :: rank, unit

    read (input_unit, *) key, dtype, rank, n(:rank)
    read (input_unit, "(a)") file
    new%key = trim(key)
    new%dtype = trim(dtype)
    new%file = trim(file)
    new%extents = n(:rank)
    open (newunit=unit, file=new%file, access="stream", status="old", action="read")
    select case (new%dtype//"_"//achar(iachar("0") + rank))
    case ("float32_2")
      allocate (new%real32_2(n(1), n(2)))
      read (unit) new%real32_2
      new%address = c_loc(new%real32_2)
    case ("float32_3")
      allocate (new%real32_3(n(1), n(2), n(3)))
      read (unit) new%real32_3
      new%address = c_loc(new%real32_3)
    case ("float32_4")
      allocate (new%real32_4(n(1), n(2), n(3), n(4)))
      read (unit) new%real32_4
      new%address = c_loc(new%real32_4)
    case ("float32_5")
      allocate (new%real32_5(n(1), n(2), n(3), n(4), n(5)))
      read (unit) new%real32_5
      new%address = c_loc(new%real32_5)
    case ("float64_2")
      allocate (new%real64_2(n(1), n(2)))
      read (unit) new%real64_2
      new%address = c_loc(new%real64_2)
    case ("float64_3")
      allocate (new%real64_3(n(1), n(2), n(3)))
      read (unit) new%real64_3
      new%address = c_loc(new%real64_3)
    case ("int64_1")
      allocate (new%int64_1(n(1)))
      read (unit) new%int64_1
      new%address = c_loc(new%int64_1)
    case ("int64_2")
      allocate (new%int64_2(n(1), n(2)))
      read (unit) new%int64_2
      new%address = c_loc(new%int64_2)
    case default
      error stop "no workload has an array of this type and rank"
    end select
    close (unit)
  end subroutine load_array

  subroutine save_arrays(arrays)
    type(array), intent(in) :: arrays(:)
    integer :: i, unit

    do i = 1, size(arrays)
      open (newunit=unit, file=arrays(i)%file, access="stream", status="replace", action="write")
      if (allocated(arrays(i)%real32_2)) write (unit) arrays(i)%real32_2
      if (allocated(arrays(i)%real32_3)) write (unit) arrays(i)%real32_3
      if (allocated(arrays(i)%real32_4)) write (unit) arrays(i)%real32_4
      if (allocated(arrays(i)%real32_5)) write (unit) arrays(i)%real32_5
      if (allocated(arrays(i)%real64_2)) write (unit) arrays(i)%real64_2
      if (allocated(arrays(i)%real64_3)) write (unit) arrays(i)%real64_3
      close (unit)
    end do
  end subroutine save_arrays

end module serving
