"""The guard for programs and shell lines."""
