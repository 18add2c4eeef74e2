"""Reads OpenCode's own SQLite database, without a server and without ever writing to it.

`connection` finds and opens the file, `tables` says what we read from it, and `v1` and `v2` hold the
SQL of each version. `playback` turns what they read into frames, and `reports` into rows of sessions
and spend.

Importing the mapping takes about as long as a report on 60,000 calls. So `playback` and each version's
`messages`, which need it, are imported only when they are used.
"""
