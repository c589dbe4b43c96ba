# The part is what both ends of the line share. The folder `shared` is the caller's end: libsnug.
snug_part(library BRIEF USES snug_os snug_json EXCLUDE "^shared/")
target_include_directories(snug_library PUBLIC ${PROJECT_SOURCE_DIR}/include)
if(WIN32)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_BINDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR} OUTPUT_VARIABLE program_folder)

add_library(libsnug SHARED shared/c_api.cpp shared/connection.cpp shared/event.cpp)
target_link_libraries(libsnug PRIVATE snug_library)
target_include_directories(libsnug INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(libsnug PRIVATE SNUG_VERSION="${PROJECT_VERSION}" SNUG_PROGRAM_FOLDER="${program_folder}")
target_compile_options(libsnug PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(libsnug PROPERTIES OUTPUT_NAME snug EXPORT_NAME snug VERSION ${PROJECT_VERSION} SOVERSION 0
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT APPLE)
  # The standard library's templates would be exported, whatever the visibility.
  target_link_options(libsnug PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/shared/exports.map
                                      LINKER:--as-needed)
endif()
add_dependencies(libsnug snug)

install(TARGETS libsnug EXPORT snug INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${PROJECT_SOURCE_DIR}/include/snug.h TYPE INCLUDE)
install(EXPORT snug NAMESPACE snug:: FILE snugConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/snug)
write_basic_package_version_file(snugConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/snugConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/snug)

# Relative to the file, so that it holds wherever the tree is installed or unpacked.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR} OUTPUT_VARIABLE headers)
file(CONFIGURE OUTPUT snug.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers@

Name: snug
Description: Runs language models within the memory that you have
Version: @PROJECT_VERSION@
Libs: -L${libdir} -Wl,-rpath,${libdir} -lsnug
Cflags: -I${includedir}
]])
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/snug.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
