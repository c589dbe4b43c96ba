option(SNUG_PLAIN_POSIX "On Linux, do without its extensions as FreeBSD and macOS must, to test their code" OFF)

# This folder holds the interface and what needs no system. Each system adds some of the folders below it.
set(folders_Linux posix linux)
set(folders_FreeBSD posix bsd freebsd)
set(folders_Darwin posix bsd macos)
set(folders_Windows windows)

if(NOT DEFINED folders_${CMAKE_SYSTEM_NAME})
  message(FATAL_ERROR "snug has no port to ${CMAKE_SYSTEM_NAME}: see docs/ports.md")
endif()
set(other_folders posix linux bsd freebsd macos windows)
list(REMOVE_ITEM other_folders ${folders_${CMAKE_SYSTEM_NAME}})
list(JOIN other_folders "|" other_folders)

if(LINUX AND NOT SNUG_PLAIN_POSIX)
  set(other_ways posix/plain)
else()
  set(other_ways linux/extensions)
endif()
snug_part(os USES snug_base Threads::Threads PRIVATE ${CMAKE_DL_LIBS} EXCLUDE "^(${other_folders})/|^${other_ways}\\.cpp$")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^riscv")
  target_link_libraries(snug_os PUBLIC atomic)  # GCC 12 has no inline atomics there for less than a word
endif()
if(WIN32)
  include(windows/Windows.cmake)
endif()
