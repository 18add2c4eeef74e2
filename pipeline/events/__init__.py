"""The events that the pipeline produces, the values inside them, and their JSON form."""
