"""Every command is a Lua script: atomic, and with one shape of reply whatever the client's options.

The keys of one call share a hash tag, and a call is safe to make twice. `docs/storage-format.md` describes
the keys.
"""
