snug_part(service USES snug_scheduler snug_store snug_chat)
