"""OpenCode's HTTP API: one interface, and an implementation for each major version."""
