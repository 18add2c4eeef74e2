"""The client of a running OpenCode: launch it, connect to it, follow it, and run turns on it."""
