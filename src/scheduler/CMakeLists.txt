snug_part(scheduler USES snug_engine)
