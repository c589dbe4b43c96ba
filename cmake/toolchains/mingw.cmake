# 64-bit Windows, with Debian's g++-mingw-w64-x86-64-posix. The libraries lie in CMAKE_PREFIX_PATH.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

set(CMAKE_FIND_ROOT_PATH /usr/x86_64-w64-mingw32 ${CMAKE_PREFIX_PATH})
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} /usr/x86_64-w64-mingw32/lib/pkgconfig)
set(PKG_CONFIG_ARGN --static)

# GCC aligns the stack to 16 bytes only here, yet spills AVX registers with moves that demand more (its bug 54412).
set(CMAKE_CXX_FLAGS_INIT -Wa,-muse-unaligned-vector-move)
string(APPEND CMAKE_CXX_FLAGS_INIT " -Wa,-mbig-obj")  # an unoptimised unit has more than 32,767 sections

# The program is one file.
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
string(APPEND CMAKE_CXX_FLAGS_INIT " -DPCRE2_STATIC -DUTF8PROC_STATIC")
set(OPENSSL_USE_STATIC_LIBS ON)
