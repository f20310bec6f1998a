# A project that knows only FTorch.
cmake_minimum_required(VERSION 3.15)
project(closure LANGUAGES Fortran)

find_package(FTorch 1.0 REQUIRED)

add_executable(modules ../modules.f90)
target_link_libraries(modules PRIVATE FTorch::ftorch)
