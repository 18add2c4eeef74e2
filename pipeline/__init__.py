"""Reactive pipelines, stores and a turn engine for the event stream of OpenCode 1.x and 2.x.

Sources give frames, operators turn them into events, and sinks take those:

    import opencode_rx as oc
    from opencode_rx import operators as op, sinks

    async with oc.launch() as server:
        result = await server.run("Fix the failing test")

    await oc.drain(oc.from_history().pipe(op.standard()), sinks.Console())
"""

from typing import TYPE_CHECKING

import lazy_loader

__version__ = "0.2.0"

if not TYPE_CHECKING:  # `__init__.pyi` lists the public names; each is imported at its first use
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
