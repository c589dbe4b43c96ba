# For cross_libraries.sh: zlib's own file builds a shared library and examples too, and writes among the sources.
cmake_minimum_required(VERSION 3.25)
project(zlib LANGUAGES C)

file(WRITE ${PROJECT_BINARY_DIR}/zlib.pc "Name: zlib\nDescription: Deflate\nVersion: 1.2\n"
           "Cflags: -I${CMAKE_INSTALL_PREFIX}/include\nLibs: -L${CMAKE_INSTALL_PREFIX}/lib -lz\n")

file(GLOB code ${sources}/*.c)
add_library(z STATIC ${code})
target_compile_definitions(z PRIVATE HAVE_UNISTD_H)

install(TARGETS z)
install(FILES ${sources}/zlib.h ${sources}/zconf.h DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/zlib.pc DESTINATION lib/pkgconfig)
