"""What we know of a server's sessions, and the events that follow from each new fact.

Both dialects speak to these classes. Every method is idempotent, because a snapshot after a gap
repeats what the stream has said, and the stream then repeats the end of the snapshot.
"""
