snug_part(scheduler BRIEF USES snug_engine snug_models)
set_source_files_properties(words.cpp PROPERTIES COMPILE_DEFINITIONS SNUG_VERSION="${PROJECT_VERSION}")
