pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

snug_part(text USES snug_gguf PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
