add_executable(logits tools/logits.cpp)
target_link_libraries(logits PRIVATE snug_scheduler)

if(LINUX)
  add_library(faults MODULE tools/faults.cpp)
  target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
endif()

# The cards' tests build models, and so cannot be among those of `backends`.
set(gpu ${PROJECT_SOURCE_DIR}/src/backends/gpu)
add_executable(gpu_test ${gpu}/footprint_test.cpp)
target_compile_options(gpu_test PRIVATE -O0)
target_link_libraries(gpu_test PRIVATE snug_backends snug_models GTest::gmock GTest::gtest_main)
add_test(NAME gpu COMMAND gpu_test)
if(ggml_FOUND)
  target_sources(gpu_test PRIVATE ${gpu}/ggml/backend_test.cpp)
  target_include_directories(gpu_test SYSTEM PRIVATE ${ggml_headers})
  set_tests_properties(gpu PROPERTIES ENVIRONMENT
                       "GGML_VK_VISIBLE_DEVICES=0;MESA_SHADER_CACHE_DIR=${PROJECT_SOURCE_DIR}/.cache")
endif()

if(TARGET libsnug)
  add_executable(library_user tools/library_user.cpp)
  target_compile_options(library_user PRIVATE -O0)
  target_link_libraries(library_user PRIVATE libsnug Threads::Threads)
endif()
add_subdirectory(fuzz)
