"""One run: a prompt is checked and sent, its asks are answered, and its turn is followed to the result."""
