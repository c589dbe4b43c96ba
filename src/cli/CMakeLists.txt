snug_part(cli USES snug_scheduler snug_store snug_chat)
