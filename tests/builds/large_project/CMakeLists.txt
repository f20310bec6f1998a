# As a large code has it: flags of its own, and several folders that each look for Ferrule.
cmake_minimum_required(VERSION 3.18)
project(large LANGUAGES CXX Fortran)

set(CMAKE_Fortran_MODULE_DIRECTORY "${CMAKE_BINARY_DIR}/modules")
set(CMAKE_Fortran_FLAGS "-fdefault-integer-8 -fdefault-real-8")
if(CMAKE_Fortran_COMPILER_ID MATCHES "Intel")
  set(CMAKE_Fortran_FLAGS "-i8 -r8")
endif()
if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  string(APPEND CMAKE_Fortran_FLAGS " -std=f2008 -Wall -Wextra -Wconversion-extra -Werror")
  string(APPEND CMAKE_Fortran_FLAGS " -fcheck=all -finit-real=snan -ffpe-trap=invalid")
endif()

add_subdirectory(physics)
add_subdirectory(driver)
