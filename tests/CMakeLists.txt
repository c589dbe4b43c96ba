add_executable(logits tools/logits.cpp)
target_link_libraries(logits PRIVATE snug_scheduler)
