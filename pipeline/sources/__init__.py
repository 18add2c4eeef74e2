"""Where frames come from: a socket, bytes, a file or OpenCode's database. Each source is an observable."""
