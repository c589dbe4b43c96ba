# What a program that uses `os` needs on Windows.
enable_language(RC)

# In an object of the program's own, since the linker would leave resources in a library.
add_library(snug_manifest OBJECT windows/program.rc)
set_source_files_properties(windows/program.rc PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/program.manifest)
target_link_libraries(snug_os INTERFACE $<TARGET_OBJECTS:snug_manifest>)

set(widening _ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)  # std::codecvt<wchar_t, char, int>::do_in
target_compile_definitions(snug_os PRIVATE SNUG_WIDENING_SYMBOL="${widening}" WIN32_LEAN_AND_MEAN)
target_link_options(snug_os INTERFACE LINKER:--wrap=${widening},--undefined=__wrap_${widening})

# As on Linux, where the limits on nesting were set. A stack counts against the commit limit only as it is used.
target_link_options(snug_os INTERFACE LINKER:--stack=0x800000)
