find_package(nlohmann_json REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

snug_part(chat BRIEF USES snug_text snug_grammar PRIVATE PkgConfig::UTF8PROC TEST_USES nlohmann_json::nlohmann_json)
file(GLOB templates CONFIGURE_DEPENDS templates/*.jinja)
snug_embed(snug_chat snug::chat::template_file ${templates})

target_compile_definitions(snug_chat PRIVATE $<$<PLATFORM_ID:Windows>:_POSIX_THREAD_SAFE_FUNCTIONS=200112L>)  # localtime_r
