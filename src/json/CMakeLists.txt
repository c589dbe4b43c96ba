find_package(nlohmann_json REQUIRED)

snug_part(json USES snug_base PRIVATE nlohmann_json::nlohmann_json)
