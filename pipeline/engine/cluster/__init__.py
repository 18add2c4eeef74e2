"""How several processes share the threads, and take over those of a process that has died."""
