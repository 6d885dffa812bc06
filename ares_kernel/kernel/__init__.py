"""Connects the lower layers to IPython: AresKernel, the extension and the `%ares` magic."""
