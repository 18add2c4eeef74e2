"""The collector: follows servers, or this machine's history, and keeps a store's log complete.

`collect` supervises one `sources.FeedSource` for each server. A `recorder.Recorder` writes a source's
events with `sinks.Log`, and keeps a bookmark of how far the log is complete. After any failure, in this
process or the next, the source is read again from that bookmark, and the log leaves out what it holds.
`shares` divides an import between processes.
"""
