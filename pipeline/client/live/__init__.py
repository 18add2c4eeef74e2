"""A server's stream, kept whole: one shared connection, and for each subscriber the repair of its gaps."""
