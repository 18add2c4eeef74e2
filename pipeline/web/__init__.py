"""The engine over HTTP, and a run's events in the protocols that front ends speak."""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:  # `__init__.pyi` lists the public names; each is imported at its first use
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
