"""What OpenCode 1.x sends, and what each message means."""
