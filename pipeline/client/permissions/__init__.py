"""The rules that say which tool calls are allowed, denied, or put to a person."""
