"""The routes that `service.py` lists. The engine checks that what a route touches is the actor's."""
