"""The process outside the room that relays messages, enforces the hard limits and recovers from crashes."""
