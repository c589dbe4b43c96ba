snug_part(engine USES snug_grammar snug_plan TEST_USES snug_models)
