# Serves find_package(FTorch) for a project that is given this folder as FTorch_DIR.

if(NOT CMAKE_Fortran_COMPILER_LOADED)
  enable_language(Fortran)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/FerruleConfig.cmake")

if(NOT TARGET FTorch::ftorch)
  add_library(FTorch::ftorch INTERFACE IMPORTED)
  get_target_property(_ferrule_modules ferrule_fortran Fortran_MODULE_DIRECTORY)
  file(MAKE_DIRECTORY "${_ferrule_modules}")  # that of an imported target must exist
  set_target_properties(FTorch::ftorch PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrule_modules}"
    INTERFACE_LINK_LIBRARIES ferrule_fortran)
endif()
