"""The guard's checks for programs and shell lines."""
