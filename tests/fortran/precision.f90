!> Runs the 9 rows of x.raw through each interface, and writes each result to a file of its name.
program precision_in_each_interface
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none (type, external)
  real(real64), target :: x(7, 9), y(16, 9)
  integer :: unit

  open (newunit=unit, file="x.raw", access="stream", action="read")
  read (unit) x
  close (unit)
  call through_ferrule("model", "model")
  call through_ferrule("float32", "float32   ")
  call through_ferrule("default")
  call through_ftorch()
  call through_torch_api()

contains

  subroutine write_result(name)
    character(*), intent(in) :: name

    open (newunit=unit, file=name//".raw", access="stream", action="write")
    write (unit) y
    close (unit)
    y = 0
  end subroutine write_result

  subroutine through_ferrule(name, precision)
    use ferrule, only: ferrule_model
    character(*), intent(in) :: name
    character(*), intent(in), optional :: precision
    type(ferrule_model) :: net

    call net%load("net.pt", precision=precision)
    call net%forward(x, y)
    call write_result(name)
  end subroutine through_ferrule

  subroutine through_ftorch()
    use ftorch, only: torch_kCPU, torch_model, torch_model_forward, torch_model_load, &
      torch_tensor, torch_tensor_from_array
    type(torch_model) :: model
    type(torch_tensor) :: inputs(1), outputs(1)
    real(real64), target :: rows(9, 7), results(9, 16)

    rows = transpose(x)
    call torch_model_load(model, "net.pt", torch_kCPU)
    call torch_tensor_from_array(inputs(1), rows, torch_kCPU)
    call torch_tensor_from_array(outputs(1), results, torch_kCPU)
    call torch_model_forward(model, inputs, outputs)
    y = transpose(results)
    call write_result("ftorch")
  end subroutine through_ftorch

  subroutine through_torch_api()
    use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_type, &
      torch_model_forward, torch_model_load, torch_model_type, torch_tensor_data_ptr, &
      torch_tensor_from_array, torch_tensor_type
    type(torch_model_type) :: model
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: given, found
    real(real64), pointer :: values(:, :)
    real(real64), allocatable, target :: rows(:, :)

    nullify (values)
    allocate (rows, source=x)
    call torch_model_load(model, "keyed.pt")
    call torch_dict_create(inputs)
    call torch_dict_create(outputs)
    call torch_tensor_from_array(given, rows)
    call torch_dict_insert(inputs, "x", given)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "y", found)
    call torch_tensor_data_ptr(found, values)
    y = values
    call write_result("torch_api")
  end subroutine through_torch_api

end program precision_in_each_interface
