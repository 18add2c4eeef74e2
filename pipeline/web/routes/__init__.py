"""The handlers of `app.ROUTES`. The engine checks what belongs to the actor."""
