add_executable(fortran_host driver.f90)
target_link_libraries(fortran_host PRIVATE physics)

find_package(Ferrule REQUIRED)

add_executable(cpp_host ../../../../examples/cpp/forward.cpp)
target_compile_features(cpp_host PRIVATE cxx_std_17)
target_link_libraries(cpp_host PRIVATE Ferrule::c)
