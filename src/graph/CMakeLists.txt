snug_part(graph USES snug_gguf)
