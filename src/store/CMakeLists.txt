find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
snug_part(store BRIEF USES snug_gguf snug_json PRIVATE snug_chat CURL::libcurl OpenSSL::Crypto
          nlohmann_json::nlohmann_json TEST_USES nlohmann_json::nlohmann_json)
# Only the interface of OpenSSL 1.1 lets a hash's state be saved.
target_compile_definitions(snug_store PRIVATE OPENSSL_API_COMPAT=10101)
