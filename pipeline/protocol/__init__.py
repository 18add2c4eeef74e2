"""OpenCode's protocol, from bytes to events. Nothing in this package does I/O or reads a clock."""
