"""The room (the OS sandbox): confines a student's process.

This package imports nothing else from Ares. A process in a room, and every process that it starts, may

- access the paths that its description lists, in the ways listed there, and its own scratch folder;
- run the listed programs, with any arguments;
- open TCP connections to the listed hosts and ports, and listen only on Unix sockets in its scratch folder;
- send signals to, and set the CPU affinity and priority of, processes in the same room only;
- use a limited number of processes and threads, and a limited amount of memory and disk space.

It has no capabilities and cannot gain any. The code that uses this package must fill in the description, start the fork
server with an environment that contains no secrets, call `enter` before any student code runs, enforce the time limits,
and end a room when its meter reports an exceeded limit.

The known limits are described at the top of seccomp.py and meter.py, and in support.py. In addition, a grant to
create or delete a file becomes a rule on its folder, and a secret path below such a rule stays accessible.
`file_rules.exposed_secrets` lists those paths, so that the caller can refuse the grant. A process can load any native
code that it can read, and that code is confined to the room too.

There are three kinds of process. The *supervisor* is trusted and stays outside the room. The *fork server* is an
interpreter that is already running, also outside. A *kernel* is a fork of it that has entered a room. An *examiner* is
a second kernel, in its own room, that runs the tests.

The security boundary also includes the code that handles a student's data outside the room, with the user's full
rights. A bug there can bypass the room, so an audit must cover these places too (paths are relative to ares_kernel/):

   room/broker/                        system call arguments, and DNS queries
   room/meter.py, folder_walk.py       the room's processes and files, which it measures
   room/lifecycle/scratch_folders.py   the files that a room leaves behind, which it removes
   protocol/link.py, messages.py       the framing and decoding of a kernel's messages
   supervisor/relay.py, outputs.py     the content of those messages; the relay also reads student modules on request
   supervisor/restore/file_access.py   the files that `%ares restore` reads and replaces
   grading/submission/                 submitted folders, archives and notebooks
   grading/run/run_folder.py           the folder in which a submission runs

The examiner's decoder (examiner/codec/, examiner/rpc/) runs inside a room, but it protects the tests and their results.

Read the modules in this order:

1. What is permitted
   description.py           the permissions of a room as plain data, and the matching of paths and hosts
   file_rules.py            converts the description to Landlock rules
   seccomp.py               the allowed system calls, why the others are refused, and their filter
2. How a kernel is confined
   enter.py                 the steps in order, capabilities, and semaphores for a room without /dev/shm
   landlock.py              the low-level calls
3. broker/: threads of the supervisor that answer the system calls which no static rule can decide
   dispatch.py              passes each call to its handler
   calls.py                 represents one waiting call
   file_calls.py, sockets.py, forks.py    the handlers
4. lifecycle/: how a room starts and ends
   rooms.py                 opens and ends a room, in the supervisor
   fork_server.py           forks kernels, on the supervisor's messages
   reaper.py                ends kernels
   scratch_folders.py       creates and removes their scratch folders
5. The limits that Linux cannot enforce without privileges
   meter.py                 measures memory, disk space, threads and CPU time
   folder_walk.py           finds the files that count as disk usage
6. Whether this machine supports a room
   support.py               tests each required feature

suppression.py only logs the errors that these modules ignore.
"""
