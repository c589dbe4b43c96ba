# snug_embed(TARGET FUNCTION FILE...)
#
# Builds the files into TARGET. Its code declares FUNCTION, which is given with its namespace, as
#   std::string_view FUNCTION(std::string_view file_name);
# and gets a file's bytes by its name without the folder, or nothing for any other name.
function(snug_embed target function)
  set(cases "")
  foreach(file ${ARGN})
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND cases "  if (file_name == \"${name}\") return \"${escaped}\"sv;\n")
  endforeach()
  string(REGEX MATCH "^(.+)::([^:]+)$" qualified ${function})
  set(space ${CMAKE_MATCH_1})
  set(short_name ${CMAKE_MATCH_2})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${short_name}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include <string_view>

namespace @space@ {

std::string_view @short_name@(std::string_view file_name) {
  using namespace std::string_view_literals;
@cases@  return {};
}

}
]])
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
