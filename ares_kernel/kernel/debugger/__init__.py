"""The kernel's half of JupyterLab's debugger. `supervisor/debugger.py` is the other half.

The stock debugger, debugpy, listens on a port that any user of the machine can reach, and evaluates code on unwatched
threads. This one is a trace function on the watched thread, and communicates over the link. Everything that it runs
for the user is therefore guarded and timed like a cell. Except for `protocol.py`, it is imported on first use.

What still fails: it pauses only on the watched thread, and before Python 3.13 an assignment to a local variable lasts
only in the newest frame.
"""
