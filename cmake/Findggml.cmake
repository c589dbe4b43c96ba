# Finds an installed ggml with at least one GPU backend, in ggml_ROOT or where CMake usually looks.
#
# snug links none of it, so ggml's own package file would not do: that one demands every backend's toolkit, and MKL.
# It sets ggml_headers, ggml_names, and ggml_definitions, which hold the paths of the libraries to load at run time.

# Nothing is cached, so that a change of ggml_ROOT cannot mix two builds of ggml.
find_path(ggml_headers ggml-backend.h NO_CACHE)
set(ggml_names)
set(ggml_entries)
if(ggml_headers)
  cmake_path(SET ggml_prefix NORMALIZE ${ggml_headers}/..)
  set(ggml_folders PATHS ${ggml_prefix} PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} bin lib/ggml
                   NO_DEFAULT_PATH NO_CACHE)
  find_file(ggml_base ${CMAKE_SHARED_LIBRARY_PREFIX}ggml-base${CMAKE_SHARED_LIBRARY_SUFFIX} ${ggml_folders})

  # The fastest first, each with the name in its function ggml_backend_NAME_reg.
  set(ggml_backends cuda hip metal vulkan)
  set(ggml_symbols cuda cuda metal vk)
  foreach(backend symbol IN ZIP_LISTS ggml_backends ggml_symbols)
    find_file(ggml_${backend} NAMES libggml-${backend}${CMAKE_SHARED_LIBRARY_SUFFIX} libggml-${backend}.so ${ggml_folders})
    if(ggml_${backend})
      list(APPEND ggml_names ${backend})
      list(APPEND ggml_entries "{\"${ggml_${backend}}\",\"${symbol}\"}")
    endif()
  endforeach()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ggml REQUIRED_VARS ggml_base ggml_headers ggml_names)

if(ggml_FOUND)
  list(JOIN ggml_entries "," ggml_entries)
  set(ggml_definitions SNUG_GGML_BASE="${ggml_base}" SNUG_GGML_BACKENDS=${ggml_entries})
endif()
