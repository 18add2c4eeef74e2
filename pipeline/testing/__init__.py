"""Tools for testing code that uses OpenCode, with no key and no network."""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:  # lazy, so that the scripted model imports without Hypothesis or pytest
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
