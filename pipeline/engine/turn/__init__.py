"""Running a thread's turns on OpenCode, and writing their events to the log."""
