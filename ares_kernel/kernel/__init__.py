"""Wires the layers below into IPython: AresKernel, the extension and the magic."""
