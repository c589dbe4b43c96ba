snug_part(models USES snug_graph)
