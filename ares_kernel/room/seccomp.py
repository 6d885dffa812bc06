"""The system calls that a room may make, why each other call is refused, and the filter that enforces this.

Landlock restricts paths, but it does not cover hosts, process counts or chmod, and older versions cover even less. A
deny list would miss the next call that Linux adds, so the default answer is ENOSYS, which makes libraries fall back
as they would on an old kernel. A filter cannot follow a pointer, and checking memory that the caller can still change
proves nothing. Calls that name an address or a path therefore go to the broker, which makes them itself with its own
copy of the arguments.

Known limits: `stat` and `readlink` reveal whether any path exists. /proc is readable because libraries need it, and
it shows the command lines of other processes. If a thread ends just as its CPU affinity or priority is set, and
another process of the same user reuses its id at that moment, the change applies to that process. A call that waits
for the broker fails with EINTR if a signal other than SIGCHLD arrives first, and its handler does not restart calls.
"""

import ctypes
import errno
import fcntl
import functools
import os
import signal
import socket
import struct
import tempfile
import termios
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyseccomp
from pyseccomp import ALLOW, ERRNO, NOTIFY

# Each table maps a reason to the calls that it applies to.

FREE = {
    "They use a descriptor that the caller already has, which was checked when it was opened": """
        read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile copy_file_range splice
        close dup dup2 dup3 flock fsync fdatasync ftruncate fadvise64 getdents getdents64 fstat fstatfs
        accept accept4 recvfrom recvmsg recvmmsg shutdown getsockname getpeername getsockopt
    """,
    "Landlock checks the path, and a new program stays in the room": """
        creat rename renameat renameat2 symlink symlinkat mknod mknodat execve execveat
    """,
    "They return metadata about a path, but no file content": """
        stat lstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat getcwd chdir fchdir
    """,
    "They act on the caller's own memory, which the meter counts": """
        mmap munmap mremap mprotect madvise msync mincore brk mlock munlock membarrier mbind get_mempolicy set_mempolicy
    """,
    "They wait, or create something to wait on": """
        pipe pipe2 poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
        eventfd eventfd2 futex sched_yield pause nanosleep clock_nanosleep wait4 waitid pidfd_open
    """,
    "They change only the caller: its threads, signal handlers and timers, and its limits up to the hard limits": """
        set_robust_list set_tid_address rseq arch_prctl umask setrlimit exit exit_group restart_syscall
        rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
        alarm setitimer getitimer timer_create timer_settime timer_gettime timer_delete
        timerfd_create timerfd_settime timerfd_gettime
    """,
    "They only query information": """
        getpid getppid gettid getpgid getpgrp getsid getuid geteuid getgid getegid getgroups getresuid getresgid capget
        sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu
        getpriority getrlimit getrusage times clock_gettime clock_getres gettimeofday time uname sysinfo getrandom
    """,
}

BROKERED = {
    "Processes are counted: EAGAIN above the limit (broker/forks.py)": "fork vfork",
    "Landlock ignores hosts: EACCES except for an endpoint or the scratch folder (broker/sockets.py)": "connect",
    "A room may not run a server: EACCES outside the scratch folder (broker/sockets.py)": "bind listen",
    "Never refused, but recorded for the socket that the broker connects (broker/sockets.py)": "setsockopt",
    "Landlock does not check them: EACCES where nothing may be written (broker/file_calls.py)": """
        chmod fchmod fchmodat utimensat
    """,
    "Landlock checks them, but a granted folder must keep its rule (broker/file_calls.py)": "mkdir mkdirat rmdir",
}

# The filter answers these itself, with an error that libraries expect, or with 0.
ANSWERED = {
    "They report success, but all processes stay in one group that is counted and ended as one": (
        0,
        "setsid setpgid",
    ),
    "Landlock does not check a change of owner": (errno.EPERM, "chown fchown lchown fchownat"),
    "It fills a disk faster than the meter can poll": (errno.EOPNOTSUPP, "fallocate"),
    "Landlock does not check extended attributes, which can store data and access control lists": (
        errno.EOPNOTSUPP,
        """
        getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
        setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
        """,
    ),
}

# The filter does not use this table: these calls get ENOSYS like any call without a rule. A test checks that.
LEFT_OUT = {
    "They access another process": "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp",
    "It signals through a descriptor, which the broker's check of process ids would miss": "pidfd_send_signal",
    "io_uring can open files and connect without a system call that the filter sees": """
        io_uring_setup io_uring_enter io_uring_register
    """,
    "Their flags are behind a pointer; callers fall back to clone and openat": "clone3 openat2",
    "They change modes and times, and the broker does not answer these forms": "fchmodat2 utime utimes futimesat",
    "They change what a path means, or reach a file without a path": """
        mount umount2 pivot_root chroot open_tree move_mount fsopen fsmount name_to_handle_at open_by_handle_at
    """,
    "A new namespace would restore capabilities": "unshare setns",
    "It makes a file with no path, which Landlock would let run as a program": "memfd_create",
    "Their objects are shared with the whole machine, outlive the room, and are not measured": """
        shmget shmat semget semop msgget msgsnd msgrcv mq_open add_key request_key keyctl
    """,
    "They monitor the file activity of other processes": "inotify_init inotify_init1 inotify_add_watch fanotify_init",
    "They expose large parts of Linux that no exercise needs": "bpf perf_event_open userfaultfd personality vmsplice",
    "A filter installed inside the room could intercept calls meant for the broker": "seccomp",
    "The room keeps its user, and has no capabilities": "setuid setgid setreuid setresuid setgroups capset",
    "They change the scheduling of any process of the user": "sched_setscheduler sched_setattr ioprio_set",
    "They act on the whole machine": "reboot kexec_load init_module finit_module swapon settimeofday syslog sync",
}

SIGNALS = ("kill", "tgkill", "tkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
REMOVE_FOLDER = 0x200  # AT_REMOVEDIR
NEW_THREAD = 0x10000  # CLONE_THREAD
_SHARED_DESCRIPTORS = 0x400  # CLONE_FILES
_UNSHARE_DESCRIPTORS = 2  # CLOSE_RANGE_UNSHARE
_NEW_NAMESPACES = 0x7E020000  # every CLONE_NEW* that clone takes

# The allowed ioctls. They exclude TIOCSTI, which injects input into a terminal, and the thousands that drivers and file
# systems define.
_IOCTLS = {
    "TCGETS": termios.TCGETS,
    "TCGETS2": 0x802C542A,
    "TIOCGWINSZ": termios.TIOCGWINSZ,
    "TIOCGPGRP": termios.TIOCGPGRP,
    "FIONREAD": termios.FIONREAD,
    "FIONBIO": termios.FIONBIO,
    "FIONCLEX": 0x5450,
    "FIOCLEX": 0x5451,
}
# The allowed fcntl commands. They exclude F_SETOWN, which makes Linux signal any process, and F_SETLEASE and F_NOTIFY,
# which block or watch other processes.
_FCNTLS = {
    "duplicates": (fcntl.F_DUPFD, 1030),  # and F_DUPFD_CLOEXEC
    "flags": (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL),
    "locks": (5, 6, 7, 36, 37, 38),  # F_GETLK, F_SETLK, F_SETLKW, and their F_OFD_* equivalents
    "pipe sizes": (1031, 1032),  # F_SETPIPE_SZ, F_GETPIPE_SZ
}
# The allowed prctl options. They exclude PR_SET_DUMPABLE, which hides a process from the broker and the meter, and
# PR_SET_PDEATHSIG, which could undo the setting that ends a kernel when its fork server dies.
_PRCTLS = {
    "PR_GET_DUMPABLE": 3,
    "PR_SET_NAME": 15,
    "PR_GET_NAME": 16,
    "PR_CAPBSET_READ": 23,
    "PR_GET_NO_NEW_PRIVS": 39,
    "PR_SET_VMA": 0x53564D41,  # names a mapping
}


@dataclass(frozen=True)
class Argument:
    """A condition: the argument at `index`, masked with `mask`, equals `value`."""

    index: int
    value: int
    mask: int = 0xFFFFFFFF


class Rule:
    """The action for these calls when all conditions are true. NOTIFY passes a call to the broker."""

    def __init__(self, action: int, names: str, *conditions: Argument) -> None:
        self.action = action
        self.names = names
        self.conditions = conditions


def rules(abi: int, has_workers: bool) -> Iterator[Rule]:
    """Yields all rules of the filter. A call that matches no rule gets ENOSYS."""
    for names in FREE.values():
        yield Rule(ALLOW, names)
    for names in BROKERED.values():
        yield Rule(NOTIFY, names)
    for error, names in ANSWERED.values():
        yield Rule(ERRNO(error), names)
    yield from _process_rules(abi)
    yield from _control_rules()
    yield from _socket_rules()
    yield from _file_rules(abi, has_workers)


def _process_rules(abi: int) -> Iterator[Rule]:
    # A signal to an outside process gets EPERM: from Landlock with ABI 6 or later, otherwise from the broker.
    yield Rule(ALLOW if abi >= 6 else NOTIFY, " ".join(SIGNALS))
    # A handler for SIGCHLD is never refused, but the broker adjusts it (broker/forks.py).
    for number in range(signal.NSIG):
        yield Rule(NOTIFY if number == signal.SIGCHLD else ALLOW, "rt_sigaction", Argument(0, number))
    # The broker counts processes and threads. Neither may be created in a new namespace.
    yield Rule(NOTIFY, "clone", Argument(0, 0, NEW_THREAD | _NEW_NAMESPACES))
    # The meter reads one descriptor table for each process, so no thread may have its own.
    thread = NEW_THREAD | _SHARED_DESCRIPTORS
    yield Rule(NOTIFY, "clone", Argument(0, thread, thread | _NEW_NAMESPACES))
    yield Rule(ALLOW, "close_range", Argument(2, 0, _UNSHARE_DESCRIPTORS))
    # Only the id 0, which means the caller, is allowed. Other ids could reach any process of the user.
    yield Rule(ALLOW, "prlimit64", Argument(0, 0))
    # These calls could too, but OpenMP and psutil pass their own thread ids. The broker answers EPERM for an id outside
    # the room.
    yield Rule(NOTIFY, "sched_setaffinity")
    yield Rule(NOTIFY, "setpriority", Argument(0, os.PRIO_PROCESS))


def _control_rules() -> Iterator[Rule]:
    for request in _IOCTLS.values():
        yield Rule(ALLOW, "ioctl", Argument(1, request))
    for commands in _FCNTLS.values():
        for command in commands:
            yield Rule(ALLOW, "fcntl", Argument(1, command))
    for option in _PRCTLS.values():
        yield Rule(ALLOW, "prctl", Argument(0, option))


def _socket_rules() -> Iterator[Rule]:
    # Only Unix streams and plain TCP are allowed. Datagram and raw sockets can send without `connect`, and MPTCP can
    # add addresses.
    stream = Argument(1, socket.SOCK_STREAM, 0xF)
    yield Rule(ALLOW, "socket socketpair", Argument(0, socket.AF_UNIX), stream)
    for family in (socket.AF_INET, socket.AF_INET6):
        for protocol in (0, socket.IPPROTO_TCP):
            yield Rule(ALLOW, "socket", Argument(0, family), stream, Argument(2, protocol))
    # Netlink talks to Linux itself. It gets this particular error because libzmq aborts on any other.
    yield Rule(ERRNO(errno.EOPNOTSUPP), "socket", Argument(0, socket.AF_NETLINK))
    # Fast Open would let TCP send without `connect` too.
    yield Rule(ALLOW, "sendto sendmmsg", Argument(3, 0, socket.MSG_FASTOPEN))
    yield Rule(ALLOW, "sendmsg", Argument(2, 0, socket.MSG_FASTOPEN))


def _file_rules(abi: int, has_workers: bool) -> Iterator[Rule]:
    """Landlock checks all these calls. Some go to the broker first, for /dev/shm (broker/file_calls.py)."""
    maybe_shared_memory = NOTIFY if has_workers else ALLOW
    yield Rule(maybe_shared_memory, "link linkat unlink")
    yield Rule(maybe_shared_memory, "unlinkat", Argument(2, 0, REMOVE_FOLDER))
    yield Rule(NOTIFY, "unlinkat", Argument(2, REMOVE_FOLDER, REMOVE_FOLDER))  # equivalent to rmdir

    if abi >= 3:
        yield Rule(ALLOW, "truncate")
        permitted = [(0, 0)]  # pairs of flags and their mask; this pair matches any flags
    else:  # Landlock before ABI 3 does not check truncation, and O_TRUNC would empty a file opened for reading
        permitted = [(0, os.O_TRUNC), (os.O_WRONLY, os.O_ACCMODE), (os.O_RDWR, os.O_ACCMODE)]

    # libc opens shared memory with O_NOFOLLOW or O_EXCL, so an `open` without them need not wait for the broker.
    both = os.O_NOFOLLOW | os.O_EXCL
    for name, index in (("open", 1), ("openat", 2)):
        for flags in (0, os.O_NOFOLLOW, os.O_EXCL, both):
            action = maybe_shared_memory if flags else ALLOW
            for value, mask in permitted:
                yield Rule(action, name, Argument(index, flags | value, both | mask))


# Compiling and loading the filter.

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_NEW_LISTENER = 8
_WAIT_KILLABLE = 32
_BPF_RETURN = 6
libc = ctypes.CDLL(None, use_errno=True)


def number_of(name: str) -> int:
    """Returns the number of a system call. It is negative if this architecture has no such call."""
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def name_of(number: int) -> str:
    return os.fsdecode(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, number))


@functools.cache
def program(abi: int, has_workers: bool) -> bytes:
    compiled = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.ENOSYS))
    compiled.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)  # 32-bit calls are numbered differently
    for rule in rules(abi, has_workers):
        conditions = [pyseccomp.Arg(each.index, pyseccomp.MASKED_EQ, each.mask, each.value) for each in rule.conditions]
        for number in map(number_of, rule.names.split()):
            if number >= 0:
                compiled.add_rule(rule.action, number, *conditions)
    with tempfile.TemporaryFile() as file:
        compiled.export_bpf(file)
        file.seek(0)
        return file.read()


def load(code: bytes) -> int:
    """Loads the filter and returns the listener descriptor for the broker.

    The library's own `load` is not used, because it cannot prevent a signal from interrupting a waiting call.
    """
    buffer = ctypes.create_string_buffer(code, len(code))
    head = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
        listener = int(libc.syscall(number_of("seccomp"), _SET_MODE_FILTER, flags, head))
        if listener >= 0:
            return listener
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def try_listener() -> None:
    """Loads an allow-all filter with a listener on a temporary thread. Raises OSError if Linux refuses it."""
    allow_all = struct.pack("HBBI", _BPF_RETURN, 0, 0, pyseccomp.ALLOW)
    with ThreadPoolExecutor(1) as thread:
        os.close(thread.submit(load, allow_all).result())
