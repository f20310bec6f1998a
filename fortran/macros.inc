! Joins tokens into one name. gfortran's preprocessor has no operator for this.
#define TOKEN(a) a
#define JOIN(a, b) TOKEN(a)TOKEN(b)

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
