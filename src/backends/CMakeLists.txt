set(left_out "^gpu/ggml/")
if(ggml_FOUND)
  string(APPEND left_out "|^gpu/without_ggml")
endif()
snug_part(backends USES snug_graph snug_memory Threads::Threads
          EXCLUDE "${left_out}|^gpu/.*_test|/(a[vm]x[^/]*|delta_rule_avx2|neon[^/]*)\\.cpp$")

if(ggml_FOUND)
  file(GLOB ggml_sources CONFIGURE_DEPENDS gpu/ggml/*.cpp)
  list(FILTER ggml_sources EXCLUDE REGEX "_test\\.cpp$")
  # Only these files see ggml, so that a change of it rebuilds no others. The card does the work, not they.
  add_library(snug_ggml OBJECT ${ggml_sources})
  target_include_directories(snug_ggml SYSTEM PRIVATE ${ggml_headers})
  target_compile_options(snug_ggml PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(snug_ggml PRIVATE snug_graph snug_memory)
  target_sources(snug_backends PRIVATE $<TARGET_OBJECTS:snug_ggml>)
endif()

# Its macros are not for its neighbours.
set_source_files_properties(cpu/kernels/portable.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Only these files are built for more than the baseline processor, and they run only where it has been checked.
function(snug_kernels target name)
  target_sources(${target} PRIVATE cpu/kernels/${name}.cpp)
  set_source_files_properties(cpu/kernels/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  snug_kernels(snug_backends avx2 -mavx2 -mfma -mf16c)
  snug_kernels(snug_backends avx_vnni -mavx2 -mavxvnni -mfma -mf16c)
  snug_kernels(snug_backends delta_rule_avx2 -mavx2 -mfma)
  # GCC 12 warns of its own intrinsics' deliberately undefined vectors.
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
             -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  snug_kernels(snug_backends avx512 ${avx512})
  snug_kernels(snug_backends avx512_vnni ${avx512} -mavx512vnni)
  snug_kernels(snug_backends amx ${avx512} -mavx512vnni)
  if(TARGET backends_test)
    snug_kernels(backends_test avx512_emulated -mavx2 -mfma -mf16c -O1 -Wno-psabi)
    snug_kernels(backends_test avx_vnni_emulated -mavx2 -mfma -mf16c -O1)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  snug_kernels(snug_backends neon -march=armv8.2-a+dotprod)
  snug_kernels(snug_backends neon_i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
