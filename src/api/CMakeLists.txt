find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

snug_part(api USES snug_service snug_http snug_web snug_library PRIVATE OpenSSL::Crypto PkgConfig::ZSTD)
snug_embed(snug_api snug::api::api_file openapi.json)

# Translating a request is brief beside answering it, so optimisation would only lengthen the build.
target_compile_options(snug_api PRIVATE $<$<CONFIG:Release>:-O0>)
