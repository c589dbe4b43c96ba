snug_part(models BRIEF USES snug_graph)
