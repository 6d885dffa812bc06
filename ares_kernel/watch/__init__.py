"""The thread that runs cells, and the watcher that stops it."""
