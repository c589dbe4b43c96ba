snug_part(text USES snug_gguf)
