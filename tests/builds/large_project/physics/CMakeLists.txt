find_package(Ferrule REQUIRED COMPONENTS fortran)

add_library(physics SHARED physics.f90)
target_link_libraries(physics PUBLIC Ferrule::fortran)

install(TARGETS physics EXPORT physics)
install(EXPORT physics DESTINATION lib/cmake)
