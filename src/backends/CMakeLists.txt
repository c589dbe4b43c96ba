snug_part(backends USES snug_graph snug_memory Threads::Threads EXCLUDE "/(avx2|avx512|avx512_emulated|neon)\\.cpp$")

# Only these files are built for more than the baseline processor, and they run only where it has been checked.
function(snug_kernels target name)
  target_sources(${target} PRIVATE cpu/kernels/${name}.cpp)
  set_source_files_properties(cpu/kernels/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  snug_kernels(snug_backends avx2 -mavx2 -mfma -mf16c)
  # GCC 12 warns of its own intrinsics' deliberately undefined vectors.
  snug_kernels(snug_backends avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c
               -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  if(TARGET backends_test)
    snug_kernels(backends_test avx512_emulated -mavx2 -mfma -mf16c -O1 -Wno-psabi)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  snug_kernels(snug_backends neon -march=armv8.2-a+dotprod)
endif()
