snug_part(os USES snug_base Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
