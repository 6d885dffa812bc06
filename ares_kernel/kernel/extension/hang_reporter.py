"""The process that reports on behalf of a kernel that hung in native code. See `loading.py`.

It runs as a script, imports almost nothing while it waits, and ends with the kernel.
"""

import os
import sys
import time

_BIND_TRIES = 50
_BIND_PAUSE = 0.02
_RECONNECT_SECONDS = 0.4  # ZeroMQ's clients try again every 0.1 to 0.2 seconds
_LINGER_MILLISECONDS = 200
_MAX_BYTES = 2**20


def main(text: str, messages: int, address: str) -> None:
    stacks = os.read(0, _MAX_BYTES)
    if not stacks:
        return  # the kernel has ended in another way
    if address:
        _publish(messages, address)
        stacks += os.read(0, _MAX_BYTES)
        os.write(2, stacks)  # for the server's log
    os.write(2, f"\n{text}\n".encode())


def _publish(messages: int, address: str) -> None:
    """Briefly publishes on the dead kernel's address, and releases it before a new kernel needs it."""
    import json

    import zmq

    with zmq.Context() as context, context.socket(zmq.PUB) as socket:
        socket.linger = _LINGER_MILLISECONDS
        for _ in range(_BIND_TRIES):
            time.sleep(_BIND_PAUSE)
            try:
                socket.bind(address)
                break
            except zmq.ZMQError:  # the kernel is still ending
                continue
        time.sleep(_RECONNECT_SECONDS)
        for frames in json.loads(os.pread(messages, _MAX_BYTES, 0).partition(b"\n")[0] or b"[]"):
            socket.send_multipart([bytes.fromhex(frame) for frame in frames])


if __name__ == "__main__" and os.fork() == 0:  # detach, so that a cell cannot wait for or kill it as a child
    sys.path[:] = sys.argv[4:]
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
