"""Tools for testing code that uses OpenCode, with no key and no network."""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:  # lazy, so that the scripted model imports without Hypothesis or pytest
    _load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

    def __getattr__(name: str) -> object:
        try:
            return _load(name)
        except ModuleNotFoundError as error:
            error.add_note(f"testing.{name} needs an extra: pip install 'opencode-rx[testing]'.")
            raise
