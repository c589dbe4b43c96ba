snug_part(base USES fmt::fmt)
