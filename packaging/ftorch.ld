/* A linker script, for Makefiles that say -lftorch. */
INPUT(-lferrule_fortran -lferrule)
