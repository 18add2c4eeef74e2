"""What a run can be given besides its prompt: files, a model, MCP servers and skills."""
