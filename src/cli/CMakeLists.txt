find_package(CLI11 REQUIRED)
if(WIN32)
  set(other_editor line_editor)
else()
  set(other_editor line_editor_windows)
  pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)
endif()
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

snug_part(cli BRIEF
  USES snug_api
  PRIVATE CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:PkgConfig::LIBEDIT> PkgConfig::UTF8PROC
  EXCLUDE "^(main|${other_editor})\\.cpp$")
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS SNUG_VERSION="${PROJECT_VERSION}")
# It runs once, for microseconds, and optimising its library's templates would only lengthen the build.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(snug main.cpp)
target_link_libraries(snug PRIVATE snug_cli)
set_target_properties(snug PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS snug)

# The program writes its own man page and completions. A cross build takes a native one's: see SNUG_MANUAL.
if(NOT CMAKE_CROSSCOMPILING)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
  foreach(file snug.1 snug.bash _snug snug.fish)
    add_custom_command(TARGET snug POST_BUILD COMMAND snug --internal-manual ${file} >${file}
                       WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
  endforeach()
endif()
