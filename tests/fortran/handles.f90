!> Loading, releasing and asking about models. It runs among its models; its argument is the SHA-256
!> of dense.pt, which triples two features.
program handles
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use ferrule, only: ferrule_model, ferrule_read_metadata, ferrule_view
  implicit none (type, external)

  type :: scheme
    type(ferrule_model) :: nets(2)
  end type scheme

  type(ferrule_model) :: net
  character(:), allocatable :: errmsg
  integer :: stat

  call before_loading()
  call paths()
  call options()
  call copies()
  call facts()
  call metadata()
  call scalar_attributes()
  call array_attributes()
  call net%release()
  call check(live_handles() == 0, "no handle is left")
  print "(a)", "done"

contains

  include "checks.inc"

  logical function triples(model)
    type(ferrule_model), intent(in) :: model
    real :: y(2)

    call model%forward([1.0, 2.0], y, stat, errmsg)
    triples = stat == 0
    if (triples) triples = all(y == [3, 6])
  end function triples

  subroutine before_loading()
    call check(.not. triples(net), "a model starts out null")
    call check_refused(stat, errmsg, "Load the model first", "and says what to do")
    call net%release(stat)
    call check(stat == 0, "releasing it does nothing")
  end subroutine before_loading

  subroutine paths()
    character(300) :: padded

    padded = "dense.pt"
    call net%load(padded)
    call check(triples(net), "a path padded with blanks")
    padded = "dense.pt  "//achar(0)//"rubbish"
    call net%load(path=padded)
    call check(triples(net), "a path that ends in NUL")
    call net%load(argument(2))
    call check(triples(net), "a path with spaces, in UTF-8")
    call net%load("", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "empty", "an empty path")
    call net%load("no such.pt  ", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "no such.pt", "a missing file")
    call check(triples(net), "a failed load keeps the model that was there")
    call check(live_handles() == 1, "loading again releases the model that was there")
  end subroutine paths

  subroutine options()
    character(16) :: engine, blank

    engine = "torch"
    blank = ""
    call net%load("dense.pt", device="cpu", engine=engine, axes=blank, threads=1, &
      allow_pickle=.false., preload=blank, name=blank)
    call check(triples(net), "padded and blank options")
    call check(net%engine() == "torch", "the engine that was asked for")
    call net%load("dense.pt", device="cuda:99", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "cuda", "a GPU that is not there")
    call net%load("dense.pt", engine="steam", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "steam", "an unknown engine")
    call net%load("dense.pt", axes="sideways", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "sideways", "unknown axes")
    call net%load("dense.pt", threads=-3, stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "-3", "a negative number of threads")
    call net%load("dense.pt", preload="no_such_module", stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "no_such_module", "a missing module to preload")
  end subroutine options

  subroutine copies()
    type(scheme), allocatable :: schemes(:)
    type(ferrule_model) :: copy
    integer :: i

    allocate (schemes(1))
    do i = 1, 2
      call schemes(1)%nets(i)%load("dense.pt")
    end do
    schemes = [schemes, schemes]
    call check(triples(schemes(2)%nets(2)), "models survive in reallocated derived types")
    copy = schemes(1)%nets(1)
    call check(triples(copy), "a copy shares the model")
    call schemes(1)%nets(1)%release()
    call schemes(1)%nets(1)%release()
    call schemes(1)%nets(1)%load("dense.pt")
    call check(.not. triples(copy), "a stale copy is not taken for a newer model")
    call check_refused(stat, errmsg, "stale", "a stale copy")
    call copy%release(stat, errmsg)
    call check_refused(stat, errmsg, "stale", "releasing a stale copy")
    call copy%load("dense.pt")
    call check(triples(copy), "a stale copy can load again")
    call check(triples(schemes(1)%nets(1)), "without harm to others")
    call copy%release()
    do i = 1, 2
      call schemes(1)%nets(i)%release()
    end do
  end subroutine copies

  subroutine facts()
    character(:), allocatable :: text

    call net%load("dense.pt")
    call check("["//net%engine()//"]" == "[native]", "a dense network runs natively")
    call check(len(net%reason()) == 0, "and needs no reason")
    call net%info("hash", text)
    call check(text == argument(1), "the file's hash")
    call check(index(net%provenance(), text(:12)) > 0, "the provenance has the hash")
    call check(index(net%provenance(), "native") > 0, "the provenance has the engine")
    call net%info("colour", text, stat, errmsg)
    call check_refused(stat, errmsg, "colour", "an unknown fact")
    call net%load("described.pt")
    call check(net%engine() == "torch", "other models run on torch")
    call check(len(net%reason()) > 0, "with a reason")
  end subroutine facts

  subroutine metadata()
    character(:), allocatable :: text

    call net%metadata("units   ", text)
    call check(text == "m/s " .and. len(text) == 4, "metadata keeps its blanks")
    call net%metadata("binary", text)
    call check(text == "a"//achar(0)//"b", "metadata with a NUL")
    call net%metadata("missing", text, stat, errmsg)
    call check_refused(stat, errmsg, "missing", "missing metadata")
    call check(len(text) == 3, "leaves the value alone")
    call ferrule_read_metadata("described.pt", "large", text)
    call check(text == repeat("0123456789", 30000), "large metadata from a file")
    call ferrule_read_metadata("no such.pt", "units", text, stat, errmsg)
    call check_refused(stat, errmsg, "no such.pt", "metadata of a missing file")
  end subroutine metadata

  subroutine scalar_attributes()
    integer :: levels
    integer(int32) :: small
    integer(int64) :: large
    real(real32) :: narrow
    real(real64) :: wide
    logical :: flag
    character(:), allocatable :: text

    call net%attribute("levels", levels)
    call net%attribute("seed", large)
    call check(levels == 40 .and. large == 2_int64**40, "integers")
    small = 7
    call net%attribute("seed", small, stat, errmsg)
    call check_refused(stat, errmsg, "int64", "an integer that does not fit")
    call check(small == 7, "leaves the value alone")
    call net%attribute("cutoff", wide)
    call net%attribute("cutoff", narrow)
    call check(wide == 0.1_real64 .and. narrow == 0.1_real32, "reals")
    call net%attribute("vast", narrow, stat, errmsg)
    call check_refused(stat, errmsg, "real64", "a real that does not fit")
    call net%attribute("unbounded", narrow)
    call check(narrow > huge(narrow), "infinity fits")
    call net%attribute("periodic", flag)
    call check(flag, "a logical")
    call net%attribute("scheme", text)
    call check(text == "drag" .and. len(text) == 4, "a string")
    call net%attribute("scheme", levels, stat, errmsg)
    call check_refused(stat, errmsg, "scheme", "an attribute of another type")
    call net%attribute("missing", wide, stat, errmsg)
    call check_refused(stat, errmsg, "missing", "a missing attribute")
  end subroutine scalar_attributes

  subroutine array_attributes()
    character(:), allocatable :: names(:)
    integer(int32), allocatable :: small(:)
    integer(int64), allocatable :: large(:)
    real(real32), allocatable :: narrow(:)
    real(real64), allocatable :: wide(:)
    real(real64), target :: table(3, 2), same(2, 3)

    call net%attribute("species", names)
    call check(all(names == ["H ", "Cu"]) .and. len(names) == 2, "a list of strings")
    call net%attribute("widths", small)
    call net%attribute("widths", large)
    call check(all(small == [4, 5, 6]) .and. all(large == small), "a list of integers")
    call net%attribute("indices", small)
    call check(size(small) == 2 .and. all(small == [8, 9]), "an int32 tensor")
    call net%attribute("means", narrow)
    call net%attribute("means", wide)
    call check(all(narrow == [0.5, 1.5]) .and. all(wide == narrow), "a list of reals")
    call net%attribute("table", wide, stat, errmsg)
    call check_refused(stat, errmsg, "has rank 2", "a matrix into a list")
    call net%attribute("means", large, stat, errmsg)
    call check_refused(stat, errmsg, "int64", "reals into integers")
    call net%attribute("table", ferrule_view(table))
    call check(all(table == reshape([1, 2, 3, 4, 5, 6], [3, 2])), "a tensor, reversed")
    call net%attribute("table", ferrule_view(same), stat, errmsg)
    call check_refused(stat, errmsg, "shape", "a tensor into the wrong shape")
    call net%load("described.pt", axes="same")
    call net%attribute("table", ferrule_view(same))
    call check(all(same == transpose(table)), "a tensor, with the same axes")
  end subroutine array_attributes

end program handles
