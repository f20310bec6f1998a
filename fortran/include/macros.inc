! Files are included as "../folder/name", which holds from every folder. So the sources need no -I,
! whether a preprocessor looks beside the including file or beside the source.

! These join tokens into one name. Intel's preprocessor does not expand one inside another.
#if defined(__GFORTRAN__) || defined(__flang__)
! gfortran's preprocessor has no operator for this.
#define TOKEN(a) a
#define JOIN(a, b) TOKEN(a)TOKEN(b)
#define JOIN3(a, b, c) TOKEN(a)TOKEN(b)TOKEN(c)
#else
#define PASTE(a, b) a##b
#define PASTE3(a, b, c) a##b##c
#define JOIN(a, b) PASTE(a, b)
#define JOIN3(a, b, c) PASTE3(a, b, c)
#endif

! The array descriptors of gfortran and LLVM flang are read directly. With this macro, which any
! other compiler gets, arrays are measured in standard Fortran instead: see standard_array.inc.
#if !defined(__GFORTRAN__) && !defined(__flang_major__) && !defined(FERRULE_STANDARD_FORTRAN)
#define FERRULE_STANDARD_FORTRAN
#endif

! flang 19 can call a procedure with an assumed-rank argument but cannot compile one. What it passes
! is a C descriptor, so there the procedure's body takes that instead. This is why such procedures
! are external, with a template that serves as both interface and body: see model_arrays.inc.
#if defined(__flang_major__) && __flang_major__ < 20
#define ANY_RANK(element) type(descriptor)
#define DESCRIBE read_descriptor
#else
#define ANY_RANK(element) element, dimension(..)
#define DESCRIBE describe
#endif
