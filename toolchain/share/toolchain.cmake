# CMake's toolchain file for programs that run in an enclave:
#
#   cmake -B out --toolchain PREFIX/share/occlum/toolchain.cmake [-DOCCLUM_GUARDS=mpx]

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)

set(OCCLUM_GUARDS window CACHE STRING "The kind of guards: window or mpx")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES OCCLUM_GUARDS)

# An installation reaches this file through a link.
get_filename_component(occlum_file "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(occlum_root "${occlum_file}/../.." ABSOLUTE)
set(CMAKE_C_COMPILER "${occlum_root}/bin/occlum-gcc" "--guards=${OCCLUM_GUARDS}")
set(CMAKE_CXX_COMPILER "${occlum_root}/bin/occlum-g++" "--guards=${OCCLUM_GUARDS}")

# Linux can run a program with window guards, so try_run needs no real emulator.
if(OCCLUM_GUARDS STREQUAL "window")
  set(CMAKE_CROSSCOMPILING_EMULATOR env)
endif()

# The host's libraries have no guards. Add the prefixes of those that you have built to CMAKE_FIND_ROOT_PATH.
list(APPEND CMAKE_FIND_ROOT_PATH "${occlum_root}/sysroot/${OCCLUM_GUARDS}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "Build shared libraries, which need window guards")
