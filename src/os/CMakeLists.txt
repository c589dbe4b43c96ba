snug_part(os USES snug_base Threads::Threads)
