"""The distributed store: Redis 7 or later, alone or as a cluster."""
