# For zig_target, with the Clang and the system's headers that come with Zig. Nothing built with it can be run here.
set(CMAKE_C_COMPILER zig cc -target ${zig_target})
set(CMAKE_CXX_COMPILER zig c++ -target ${zig_target})
set(CMAKE_CXX_FLAGS_INIT -fno-sanitize=undefined)  # which Zig turns on in unoptimised code
include(${CMAKE_CURRENT_LIST_DIR}/own_libraries.cmake)
