"""The interface of a store, and what is built on any store. The back ends are in `opencode_rx.stores`."""
