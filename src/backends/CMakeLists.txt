snug_part(backends USES snug_graph snug_memory)
