snug_part(web USES snug_base)
