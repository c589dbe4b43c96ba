# The kernels and the parts below them, built for 64-bit Arm and tested under qemu. It stands apart from the main
# project, whose upper parts need libraries that this machine has only for its own processor.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu)
set(CMAKE_BUILD_TYPE Release)
project(snug_neon LANGUAGES CXX)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD ON)
set(SNUG_TESTS ON)
enable_testing()

find_package(Threads REQUIRED)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
add_library(fmt::fmt INTERFACE IMPORTED)
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-subobject-linkage -Werror -ffp-contract=off)
include(${PROJECT_SOURCE_DIR}/cmake/Part.cmake)
foreach(part base os gguf memory graph backends)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/${part} ${part})
endforeach()
