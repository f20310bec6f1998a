! `tensor**power` for a scalar of ELEMENT(DTYPE).
recursive type(torch_tensor) function JOIN(power_,DTYPE)(tensor, power) result(output)
  type(torch_tensor), intent(in), target :: tensor
  ELEMENT(DTYPE), intent(in), target :: power

  call raise(tensor, c_loc(power), JOIN(dtype_,DTYPE), output)
end function
