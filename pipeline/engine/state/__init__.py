"""What the engine stores, and how a thread's record moves from one state to the next."""
