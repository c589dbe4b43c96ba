snug_part(grammar USES snug_text snug_json)
