"""The shared types, protocols and errors. No torch, no I/O."""
