"""The requests that OpenCode 1.x understands."""
