"""Checks each operation of Python code as it happens and explains refusals. Only the room is a security boundary.

Start with `inventory`, which lists every guarded route. `hooks` installs the handlers for those routes, and `judge`
makes the decisions. Each domain has a module with its handlers.

A handler runs in the student's process, on the calling thread. A handler named `on_…` only checks. It takes the
arguments of an audit event or of a wrapped function, and `sys._getframe(2)` inside it is the frame that made the call.
Adding a call in between changes that depth. A handler named `around_…` replaces a function and receives the original
as `call`. Handlers must not log, because logging itself raises audit events.
"""
