# For cross_libraries.sh: libexif comes with autotools only, which know nothing of a toolchain file.
cmake_minimum_required(VERSION 3.25)
project(exif LANGUAGES C)

file(WRITE ${PROJECT_BINARY_DIR}/config.h "#define GETTEXT_PACKAGE \"libexif\"\n")
file(WRITE ${PROJECT_BINARY_DIR}/libexif/_stdint.h "#include <stdint.h>\n")
file(WRITE ${PROJECT_BINARY_DIR}/libexif.pc "Name: libexif\nDescription: EXIF tags\nVersion: 0.6\n"
           "Cflags: -I${CMAKE_INSTALL_PREFIX}/include\nLibs: -L${CMAKE_INSTALL_PREFIX}/lib -lexif -lm\n")

file(GLOB_RECURSE code ${sources}/libexif/*.c)
file(GLOB headers ${sources}/libexif/exif-*.h)
add_library(exif STATIC ${code})
target_include_directories(exif PRIVATE ${PROJECT_BINARY_DIR} ${sources})

install(TARGETS exif)
install(FILES ${headers} ${PROJECT_BINARY_DIR}/libexif/_stdint.h DESTINATION include/libexif)
install(FILES ${PROJECT_BINARY_DIR}/libexif.pc DESTINATION lib/pkgconfig)
