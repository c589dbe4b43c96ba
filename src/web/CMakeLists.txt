find_file(MARKDOWN_IT markdown-it.js REQUIRED PATHS /usr/share/javascript/markdown-it NO_CMAKE_FIND_ROOT_PATH
          DOC "markdown-it's bundle for browsers, which Debian has in libjs-markdown-it")
file(GLOB page_files CONFIGURE_DEPENDS page/*)

snug_part(web USES snug_base)
snug_embed(snug_web snug::web::embedded_file ${page_files} ${MARKDOWN_IT})
