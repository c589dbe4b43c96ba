find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CURL REQUIRED)

snug_part(http USES snug_os PRIVATE Boost::headers CURL::libcurl)
if(WIN32)
  target_link_libraries(snug_http PRIVATE ws2_32 mswsock)
endif()
# The system calls take the time, and optimising the libraries' templates further would only lengthen the build.
set_source_files_properties(server.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
# ThreadSanitizer cannot follow Asio's fences, and needs none: the locks of Asio's queue order its handlers.
if(CMAKE_CXX_FLAGS_SANITIZE MATCHES "sanitize=thread")
  target_compile_definitions(snug_http PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
endif()
