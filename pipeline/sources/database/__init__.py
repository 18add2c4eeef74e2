"""Reads OpenCode's own SQLite database, without a server and without ever writing to it.

`connection` finds and opens the file, `tables` says what we read from it, and `v1` and `v2` hold the
SQL of each version. `playback` turns what they read into frames, and `reports` into rows of sessions
and spend.
"""
