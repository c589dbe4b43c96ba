snug_part(http USES snug_os)
