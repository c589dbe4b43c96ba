# Finds an installed ggml with at least one GPU backend, in ggml_ROOT or where CMake usually looks. For Windows its
# headers are enough, since the user brings the libraries.
#
# snug links none of it, so ggml's own package file would not do: that one demands every backend's toolkit, and MKL.
# It sets ggml_headers, ggml_prefix, ggml_names, and the paths ggml_base and ggml_NAME. The programs look for the
# libraries relative to themselves, so the build folder gets links to them in lib/snug.

# Nothing is cached, so that a change of ggml_ROOT cannot mix two builds of ggml.
if(WIN32)
  find_path(ggml_headers ggml-backend.h PATHS ${ggml_ROOT}/include NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
else()
  find_path(ggml_headers ggml-backend.h NO_CACHE)
endif()
set(ggml_names)
if(ggml_headers AND WIN32)
  set(ggml_names "any backend")
  set(ggml_base "the program's folder")
elseif(ggml_headers)
  cmake_path(SET ggml_prefix NORMALIZE ${ggml_headers}/..)
  set(ggml_folders PATHS ${ggml_prefix} PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} bin lib/ggml
                   NO_DEFAULT_PATH NO_CACHE)
  find_file(ggml_base libggml-base${CMAKE_SHARED_LIBRARY_SUFFIX} ${ggml_folders})
  foreach(backend cuda hip metal vulkan)
    find_file(ggml_${backend} NAMES libggml-${backend}${CMAKE_SHARED_LIBRARY_SUFFIX} libggml-${backend}.so ${ggml_folders})
    if(ggml_${backend})
      list(APPEND ggml_names ${backend})
    endif()
  endforeach()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ggml REQUIRED_VARS ggml_base ggml_headers ggml_names)

file(GLOB ggml_links ${PROJECT_BINARY_DIR}/lib/snug/libggml-*)
if(ggml_links)
  file(REMOVE ${ggml_links})
endif()
if(ggml_FOUND AND NOT WIN32)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/snug)
  foreach(name base ${ggml_names})
    cmake_path(GET ggml_${name} FILENAME file)
    file(CREATE_LINK ${ggml_${name}} ${PROJECT_BINARY_DIR}/lib/snug/${file} SYMBOLIC)
  endforeach()
endif()

# snug_install_ggml(DESTINATION [COMPONENT name])
#
# A backend that needs a toolkit finds it from where it lies, so only its link is installed.
function(snug_install_ggml destination)
  if(NOT ggml_FOUND OR WIN32)
    return()
  endif()
  foreach(name base ${ggml_names})
    cmake_path(GET ggml_${name} FILENAME file)
    if(name MATCHES "cuda|hip")
      install(FILES ${PROJECT_BINARY_DIR}/lib/snug/${file} DESTINATION ${destination} ${ARGN})
    else()
      # One plain file, since a wheel holds no links. A backend finds the base by its soname among what is loaded.
      file(REAL_PATH ${ggml_${name}} real)
      install(FILES ${real} RENAME ${file} DESTINATION ${destination} ${ARGN})
    endif()
  endforeach()
endfunction()
