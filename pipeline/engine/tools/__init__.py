"""The application's own tools, which OpenCode calls over MCP."""
