"""The process outside the room that relays messages, holds the hard limits and recovers."""
