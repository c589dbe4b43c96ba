snug_part(service BRIEF USES snug_scheduler snug_store snug_chat)
