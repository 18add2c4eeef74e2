"""Where frames come from. Each source is an observable of frames."""
