"""The typed messages between the supervisor and a kernel, and the socket that carries them."""
