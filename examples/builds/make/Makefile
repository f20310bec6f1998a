# make
FC = gfortran
FFLAGS = -O2

# The modules are built for this compiler, and for any flag that changes the default kinds.
config = FC='$(FC)' FFLAGS='$(FFLAGS)' ferrule config

all: fortran_host c_host

fortran_host: ../host.f90
	$(FC) $(FFLAGS) $(shell $(config) --fflags) $< -o $@ $(shell $(config) --flibs)

c_host: ../../c/forward.c
	$(CC) $(CFLAGS) $(shell $(config) --cflags) $< -o $@ $(shell $(config) --libs)
