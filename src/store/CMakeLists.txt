snug_part(store USES snug_gguf)
