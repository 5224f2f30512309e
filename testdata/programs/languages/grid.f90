! Calls: relax 6, its contained clamp 6, smooth 2, legacy 3, and the program's own report 1.
module grid
  implicit none
  interface
    module subroutine smooth(x)
      real, intent(inout) :: x
    end subroutine smooth
  end interface
contains
  subroutine relax(x)
    real, intent(inout) :: x
    x = 0.5 * x + 1.0
    call clamp()
  contains
    subroutine clamp()
      if (x > 1.9) x = 1.9
    end subroutine clamp
  end subroutine relax
end module grid

submodule (grid) filters
contains
  module subroutine smooth(x)
    real, intent(inout) :: x
    x = 0.9 * x
    call helper(x)
  end subroutine smooth
  subroutine helper(x)
    real, intent(inout) :: x
    x = x + 0.1
  end subroutine helper
end submodule filters

subroutine legacy(x)
  real, intent(inout) :: x
  x = x + 1.0
end subroutine legacy

program solve
  use grid
  implicit none
  real :: x = 0.0
  integer :: i
  do i = 1, 6
    call relax(x)
    if (i <= 2) call smooth(x)
    if (i <= 3) call legacy(x)
  end do
  call report()
contains
  subroutine report()
    print *, x
  end subroutine report
end program solve
