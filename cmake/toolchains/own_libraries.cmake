# Only the static libraries in CMAKE_PREFIX_PATH are found, and none of this machine's.
set(CMAKE_FIND_ROOT_PATH ${CMAKE_PREFIX_PATH})
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} /nonexistent)
set(PKG_CONFIG_ARGN --static)
