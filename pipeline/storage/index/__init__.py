"""The index of sessions and spend, which every append keeps up to date.

It is written once, on a sorted table of text that each back end provides (`table.py`). `keys.py` lists what
the table holds, `update.py` changes it, and `sessions.py` and `spend.py` answer queries from it.
"""
