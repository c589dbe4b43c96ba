snug_part(plan USES snug_models snug_backends)
