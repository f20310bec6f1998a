# find_package(Ferrule [COMPONENTS c fortran]) defines:
#
#   Ferrule::c               libferrule.so, ferrule.h and ferrule.hpp
#   Ferrule::fortran         the modules, if Fortran is enabled. The target ferrule_fortran builds
#                            them with the project's own compiler and flags.
#   Ferrule_FORTRAN_SOURCES  their sources, in build order

get_filename_component(_ferrule_package "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(STRINGS "${_ferrule_package}/fortran/sources.txt" Ferrule_FORTRAN_SOURCES)
list(TRANSFORM Ferrule_FORTRAN_SOURCES PREPEND "${_ferrule_package}/fortran/")

set(Ferrule_c_FOUND TRUE)
if(NOT TARGET Ferrule::c)
  add_library(Ferrule::c SHARED IMPORTED)
  # The library must stay in its package, so programs keep its path when they are installed.
  set_target_properties(Ferrule::c PROPERTIES
    IMPORTED_LOCATION "${_ferrule_package}/lib/libferrule.so"
    IMPORTED_SONAME "libferrule.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrule_package}/include"
    INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_ferrule_package}/lib")
endif()

if(CMAKE_Fortran_COMPILER_LOADED)
  set(Ferrule_fortran_FOUND TRUE)
  if(NOT TARGET ferrule_fortran)
    set(_ferrule_modules "${CMAKE_CURRENT_BINARY_DIR}/ferrule_modules")
    add_library(ferrule_fortran STATIC EXCLUDE_FROM_ALL ${Ferrule_FORTRAN_SOURCES})
    set_target_properties(ferrule_fortran PROPERTIES
      Fortran_FORMAT FREE
      Fortran_MODULE_DIRECTORY "${_ferrule_modules}"
      POSITION_INDEPENDENT_CODE ON)
    target_include_directories(ferrule_fortran INTERFACE "${_ferrule_modules}")
    # These outrank a project's -std=f2008, -Werror or -fno-automatic, which are meant for its code.
    if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
      target_compile_options(ferrule_fortran PRIVATE -std=gnu -w -fautomatic -frealloc-lhs)
      # The guard refuses the one view that gfortran miscompiles.
      target_compile_options(ferrule_fortran
        INTERFACE "$<$<COMPILE_LANGUAGE:Fortran>:-B${_ferrule_package}/lib/guard>")
    elseif(CMAKE_Fortran_COMPILER_ID MATCHES "^Intel")
      target_compile_options(ferrule_fortran PRIVATE -w -nostand "SHELL:-assume realloc_lhs")
    elseif(CMAKE_Fortran_COMPILER_ID STREQUAL "NAG")
      target_compile_options(ferrule_fortran PRIVATE -w -f2018 -thread_safe)
    elseif(CMAKE_Fortran_COMPILER_ID MATCHES "^(NVHPC|PGI)$")
      message(WARNING "nvfortran lacks `select rank`, so it cannot build Ferrule's modules.")
    endif()
    target_link_libraries(ferrule_fortran PUBLIC Ferrule::c)
  endif()
  if(NOT TARGET Ferrule::fortran)
    # Imported, and no alias, so that a library that links it can be exported.
    add_library(Ferrule::fortran INTERFACE IMPORTED)
    set_target_properties(Ferrule::fortran PROPERTIES INTERFACE_LINK_LIBRARIES ferrule_fortran)
  endif()
endif()

foreach(_ferrule_component ${Ferrule_FIND_COMPONENTS})
  if(Ferrule_FIND_REQUIRED_${_ferrule_component} AND NOT Ferrule_${_ferrule_component}_FOUND)
    set(Ferrule_FOUND FALSE)
    set(Ferrule_NOT_FOUND_MESSAGE
      "Ferrule has no component \"${_ferrule_component}\" here. It has c and, after enable_language(Fortran), fortran.")
  endif()
endforeach()
