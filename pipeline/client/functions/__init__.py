"""Python types and functions, as a model sees them: JSON Schemas, typed answers, and tools served by MCP."""
