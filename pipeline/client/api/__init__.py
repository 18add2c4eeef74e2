"""OpenCode's HTTP API, in words that fit either major version.

The interface is the abstract class `Client` in `base.py`. It reads sessions itself, and has one part for each
other subject, also an abstract class: `catalog.py`, `prompts.py`, `actions.py` and so on. The folders `v1`
and `v2` implement each of them in a file of the same name, and `versions.py` chooses between the two.
"""
