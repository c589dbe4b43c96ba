snug_part(gguf USES snug_os)
