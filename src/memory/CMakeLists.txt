snug_part(memory USES snug_os)
