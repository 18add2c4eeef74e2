"""The sink that `drain` makes of a plain function."""

from opencode_rx.rx.sink import Callback

__all__ = ["Callback"]
