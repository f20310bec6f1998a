! The derivatives of ferrule_model on views. In each, `y` takes the results of the same pass.

  !> The derivatives of the sum of `weights` times the outputs, with respect to inputs.
  recursive subroutine gradient_views(self, inputs, weights, gradients, stat, errmsg, y, halo)
    class(ferrule_model), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), weights(:), gradients(:)
    type(ferrule_view), intent(in), target, optional :: y(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    class(ferrule_halo), intent(inout), optional :: halo  !! For one rank's part of a graph.
    integer(status_kind) :: status
    character(:), allocatable :: message

    call differentiate_views(self%handle, "gradient", inputs, weights, gradients, y, status, &
      message, halo)
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine gradient_views

  !> How the outputs change as the inputs move along `directions`.
  recursive subroutine tangent_views(self, inputs, directions, tangents, y, stat, errmsg, halo)
    class(ferrule_model), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), directions(:), tangents(:)
    type(ferrule_view), intent(in), target, optional :: y(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    class(ferrule_halo), intent(inout), optional :: halo  !! For one rank's part of a graph.
    integer(status_kind) :: status
    character(:), allocatable :: message

    call differentiate_views(self%handle, "tangent", inputs, directions, tangents, y, status, &
      message, halo)
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine tangent_views

  !> The derivatives of outputs by inputs, row by row.
  recursive subroutine jacobian_views(self, inputs, jacobians, y, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), jacobians(:)
    type(ferrule_view), intent(in), target, optional :: y(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    character(:), allocatable :: message

    call differentiate_views(self%handle, "jacobian", inputs, inputs(:0), jacobians, y, status, &
      message)
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine jacobian_views
