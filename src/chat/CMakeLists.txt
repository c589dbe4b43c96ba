snug_part(chat USES snug_text)
