# export FC=gfortran
# export PKG_CONFIG_PATH="$(ferrule config --pkgconfigdir):$(ferrule config --moduledir)"
# make
all: fortran_host c_host

fortran_host: ../host.f90
	$(FC) $< -o $@ $(shell pkg-config --cflags --libs ferrule-fortran)

c_host: ../../c/forward.c
	$(CC) $< -o $@ $(shell pkg-config --cflags --libs ferrule)
