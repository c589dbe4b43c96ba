snug_part(api USES snug_service snug_http snug_web)

# Translating a request is brief beside answering it, so optimisation would only lengthen the build.
if(TARGET snug_api AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/router.cpp)
  target_compile_options(snug_api PRIVATE $<$<CONFIG:Release>:-O0>)
endif()
