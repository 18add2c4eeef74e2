"""What a store does, written once for every kind of store.

`base.py` has `Store`, which users call. It checks arguments and leaves the keeping of data to a `Backend`
(`backend.py`). The back ends that we ship are in `opencode_rx.stores`.
"""
