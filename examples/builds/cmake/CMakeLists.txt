# cmake -B build -DFerrule_DIR="$(ferrule config --cmakedir)" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES C Fortran)

find_package(Ferrule 0.1 REQUIRED)

add_executable(fortran_host ../host.f90)
target_link_libraries(fortran_host PRIVATE Ferrule::fortran)

add_executable(c_host ../../c/forward.c)
target_link_libraries(c_host PRIVATE Ferrule::c)

install(TARGETS fortran_host c_host)
