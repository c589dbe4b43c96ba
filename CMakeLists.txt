cmake_minimum_required(VERSION 3.25)
project(snug VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# One build of the parts serves the program and the shared library. Hidden symbols keep their calls direct.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

option(SNUG_GPU "Use GPUs, if ggml is found" ON)
option(SNUG_TESTS "Build the tests" OFF)
option(SNUG_WERROR "Treat warnings as errors" OFF)
set(SNUG_PARTS "" CACHE STRING "Build only these parts, for a target that lacks the others' libraries")

# Most of a file's time goes to the libraries' templates, which its neighbours use too. The price is that the private
# names of a namespace must differ from file to file.
option(CMAKE_UNITY_BUILD "Compile a part's files several at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
if(CMAKE_UNITY_BUILD)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)  # it takes those files for headers
endif()

# Contraction into fused multiply-adds would let the compiler choose the rounding, and logits must be reproducible.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${SNUG_WERROR}>:-Werror>)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
if(SNUG_GPU)
  list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
  find_package(ggml MODULE QUIET)
  if(ggml_FOUND)
    message(STATUS "GPUs: ${ggml_names}, from ${ggml_base}")
  else()
    message(STATUS "GPUs: none, since no ggml with a GPU backend was found. docs/gpu.md says how to add them.")
  endif()
endif()
if(SNUG_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

include(cmake/Embed.cmake)
include(cmake/Part.cmake)

# From the bottom up: a part may use only those before it.
foreach(part base os json gguf text grammar memory graph image backends models plan engine chat store scheduler service http web
             library api cli)
  if(NOT SNUG_PARTS OR part IN_LIST SNUG_PARTS)
    add_subdirectory(src/${part})
  endif()
endforeach()

if(TARGET snug)
  include(cmake/Install.cmake)
endif()

if(SNUG_TESTS AND TARGET snug_scheduler)
  add_subdirectory(tests)
endif()
