snug_part(scheduler BRIEF USES snug_engine)
