# Linux on CMAKE_SYSTEM_PROCESSOR, with Debian's cross compiler and qemu-user. The libraries lie in CMAKE_PREFIX_PATH.
set(CMAKE_SYSTEM_NAME Linux)
set(triple ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
set(CMAKE_C_COMPILER ${triple}-gcc)
set(CMAKE_CXX_COMPILER ${triple}-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CMAKE_SYSTEM_PROCESSOR} -L /usr/${triple})
include(${CMAKE_CURRENT_LIST_DIR}/own_libraries.cmake)
