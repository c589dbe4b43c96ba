# What `cmake --install` puts around the programs and libraries, which their own folders install.
include(GNUInstallDirs)
include(${CMAKE_CURRENT_LIST_DIR}/InstallLicences.cmake)

install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

if(ggml_FOUND)
  cmake_path(SET private_libraries NORMALIZE ${CMAKE_INSTALL_BINDIR}/../lib/snug)  # where gpu/ggml/library.cpp looks
  snug_install_ggml(${private_libraries})
endif()

set(SNUG_MANUAL "" CACHE PATH "For a cross build: a native build's folder `manual`, with the man page and completions")
if(NOT CMAKE_CROSSCOMPILING)
  set(SNUG_MANUAL ${PROJECT_BINARY_DIR}/manual)
endif()
if(SNUG_MANUAL)
  install(FILES ${SNUG_MANUAL}/snug.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${SNUG_MANUAL}/snug.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME snug)
  install(FILES ${SNUG_MANUAL}/_snug DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  install(FILES ${SNUG_MANUAL}/snug.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  install(FILES packaging/snug.service DESTINATION lib/systemd/system)
  install(FILES packaging/snug.sysusers DESTINATION lib/sysusers.d RENAME snug.conf)
endif()
