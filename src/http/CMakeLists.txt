find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CURL REQUIRED)

snug_part(http USES snug_os PRIVATE Boost::headers CURL::libcurl)
if(WIN32)
  target_link_libraries(snug_http PRIVATE ws2_32 mswsock)
endif()
# The system calls take the time, and optimising the libraries' templates further would only lengthen the build.
set_source_files_properties(server.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
