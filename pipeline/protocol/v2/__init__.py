"""What OpenCode 2.x sends, and what each message means."""
