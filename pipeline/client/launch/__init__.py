"""Starting an OpenCode process, and making sure that it stops with us."""
