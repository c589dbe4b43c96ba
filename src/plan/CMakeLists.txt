find_package(nlohmann_json REQUIRED)
snug_part(plan USES snug_grammar snug_image snug_json snug_models snug_backends PRIVATE nlohmann_json::nlohmann_json)
