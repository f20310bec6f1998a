! The interface of `describe`, whose body depends on the descriptor that the compiler passes.
#if defined(__GFORTRAN__) && __GNUC__ < 17
recursive subroutine ferrule_describe_gfortran(source, dtype, array)
#else
recursive subroutine ferrule_describe_standard(source, dtype, array) bind(c)
#endif
  import
  type(*), intent(in), target :: source(..)
  integer(c_int32_t), value :: dtype
  type(c_array), intent(out), target :: array
end subroutine
