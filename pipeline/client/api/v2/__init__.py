"""The requests that OpenCode 2.x understands."""
