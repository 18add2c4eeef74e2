"""What we know of a server's sessions, and the events that follow from each new fact.

The dialects in `v1` and `v2` read frames, and report what they say to a `Session`. The tracker knows nothing
of frames. From the top down:

    sessions   all the sessions of one server
    session    one session: its steps, tool calls and asks
    lifecycle  when its turns begin and end
    turn       the rules that decide how a turn ends
    tree       a session's parent and children
    work       its open steps, parts and calls, each with a module of its own
    prompts, asks, changes, meter
    outlet     where all of them send their events

Reporting a fact twice does no harm. That is needed because a snapshot after a gap repeats what the stream
has said, and the stream then repeats the end of the snapshot.
"""
