# Installs the licences of what is compiled in or bundled, as this machine's packages have them.

# A licence that is not found is named at installation. Packages are refused without it: see packaging/package.sh.
function(snug_install_licence name)
  set(files ${ARGN})
  foreach(file IN LISTS files)
    if(EXISTS ${file})
      file(REAL_PATH ${file} file)
      install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences RENAME ${name})
      return()
    endif()
  endforeach()
  list(JOIN files ", " files)
  install(CODE "message(WARNING [[The licence of ${name} is missing. It is none of: ${files}]])")
endfunction()

# Debian's place, and that of Arch and Fedora.
function(snug_install_system_licence name package)
  file(GLOB files /usr/share/doc/${package}/copyright /usr/share/licenses/${name}*/LICENSE*)
  snug_install_licence(${name} ${files} /usr/share/doc/${package}/copyright)
endfunction()

snug_install_system_licence(boost libboost[0-9]*[0-9]-dev)
snug_install_system_licence(cli11 libcli11-dev)
snug_install_system_licence(fmt libfmt-dev)
snug_install_system_licence(markdown-it libjs-markdown-it)
snug_install_system_licence(nlohmann-json nlohmann-json3-dev)

if(ggml_FOUND AND NOT WIN32)
  set(places ${ggml_prefix}/LICENSE ${ggml_prefix}/share/licenses/ggml/LICENSE)
  # conda keeps a package's licence where it unpacked it, not in the environment.
  file(GLOB records ${ggml_prefix}/conda-meta/llama.cpp-*.json)
  foreach(record IN LISTS records)
    file(READ ${record} record)
    string(JSON unpacked ERROR_VARIABLE ignored GET "${record}" extracted_package_dir)
    list(APPEND places ${unpacked}/info/licenses/LICENSE)
  endforeach()
  snug_install_licence(ggml ${places})
  if(ggml_vulkan)
    snug_install_licence(vulkan-headers /usr/share/common-licenses/Apache-2.0)  # Khronos's, compiled into the backend
  endif()
endif()
