find_package(nlohmann_json REQUIRED)
snug_part(plan USES snug_grammar snug_image snug_json snug_backends PRIVATE nlohmann_json::nlohmann_json
          TEST_USES snug_models)
