snug_part(engine USES snug_plan)
