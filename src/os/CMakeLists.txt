# This folder holds the interface and what needs no system. Each system adds some of the folders below it.
set(folders_Linux posix linux)

if(NOT DEFINED folders_${CMAKE_SYSTEM_NAME})
  message(FATAL_ERROR "snug has no port to ${CMAKE_SYSTEM_NAME}: see docs/ports.md")
endif()
set(other_folders posix linux windows)
list(REMOVE_ITEM other_folders ${folders_${CMAKE_SYSTEM_NAME}})
list(JOIN other_folders "|" other_folders)
snug_part(os USES snug_base Threads::Threads PRIVATE ${CMAKE_DL_LIBS} EXCLUDE "^(${other_folders})/")
