"""What a run can be given besides its prompt: files, a model, a command, MCP servers and skills."""
