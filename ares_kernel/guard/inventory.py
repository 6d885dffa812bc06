"""The table of all routes that the guard covers, which the static check also uses, and readers for their arguments."""

import os
import pathlib
import sys
from typing import TYPE_CHECKING, NamedTuple

from ares_kernel.trust.attribution import is_a

if TYPE_CHECKING:
    from typing_extensions import TypeIs


# These functions read an argument as the operating system will, without running any of the caller's code.

PathObject = os.PathLike[str] | os.PathLike[bytes]
PathArgument = str | bytes | PathObject
PathOrDescriptor = PathArgument | int

_PATH_TYPES = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath, os.DirEntry)


def _is_standard_path(value: object) -> "TypeIs[PathObject]":
    return type(value) in _PATH_TYPES


def as_text(value: PathArgument) -> str:
    """Returns the text that the operating system will see, without calling methods that a subclass overrides."""
    if type(value) is str:
        return value
    if _is_standard_path(value):
        value = os.fspath(value)
    if is_a(value, str):
        return str.__str__(value)
    return os.fsdecode(bytes(memoryview(value)))


def path_of_descriptor(descriptor: int) -> str:
    os.fstat(descriptor)
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def absolute(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    if is_a(path, int):
        return path_of_descriptor(path)
    text = as_text(path)
    return os.path.join(path_of_descriptor(dir_fd), text) if dir_fd is not None and dir_fd >= 0 else text


def target(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    """Returns the file that a path resolves to, following all symlinks."""
    return os.path.realpath(absolute(path, dir_fd))


def entry(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    """Returns the directory entry that a path names. A symlink in the last component is not followed."""
    folder, name = os.path.split(absolute(path, dir_fd).rstrip(os.sep) or os.sep)
    return target(path, dir_fd) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)


class Route(NamedTuple):
    """One way for Python code to perform a guarded operation, and the handler that checks it."""

    domain: str
    action: str
    handler: str  # `on_…` checks before the operation. `around_…` replaces a function, and calls it.
    hooks: str  # space-separated audit events, or functions as module:name
    calls: str = ""  # public callables that always take this route, for the static check


def _methods(owner: str, names: str) -> str:
    return " ".join(f"{owner}.{name}" for name in names.split())


INVENTORY = (
    Route("files", "read, overwrite, create", "files.on_open", "open", "open io.open"),
    Route("files", "read, overwrite, create", "files.around_os_open", "os:open posix:open nt:open"),
    Route("files", "read", "files.on_list", "os.listdir os.scandir", "os.listdir os.scandir os.walk"),
    Route("files", "read", "files.on_read", "os.getxattr os.listxattr"),
    Route("files", "create", "files.on_mkdir", "os.mkdir"),
    Route("files", "create", "files.on_symlink", "os.symlink"),
    Route("files", "create", "files.on_link", "os.link"),
    Route("files", "create", "files.around_make", "os:mkfifo os:mknod posix:mkfifo posix:mknod", "os.mkfifo os.mknod"),
    Route("files", "delete", "files.on_delete", "os.remove os.rmdir", "os.remove os.unlink os.rmdir shutil.rmtree"),
    Route("files", "delete, create, overwrite", "files.on_rename", "os.rename", "os.rename os.replace shutil.move"),
    Route("files", "overwrite", "files.on_truncate", "os.truncate", "os.truncate"),
    Route("files", "overwrite", "files.on_change_at", "os.chmod os.chown os.utime", "os.chmod os.chown os.utime"),
    Route("files", "overwrite", "files.on_change", "os.setxattr os.removexattr os.chflags"),
    Route(
        "files",
        "read, overwrite, create",
        "files.around_history",
        "readline:read_history_file readline:read_init_file readline:write_history_file readline:append_history_file",
    ),
    Route("files", "read, create", "files.on_database", "sqlite3.connect"),
    Route(
        "files", "overwrite, create", "files.around_database", "sqlite3:connect sqlite3.dbapi2:connect _sqlite3:connect"
    ),
    Route(
        "network",
        "connect",
        "network.on_connect",
        "socket.connect",
        "socket.socket socket.create_connection http.client.HTTPConnection http.client.HTTPSConnection ftplib.FTP "
        "smtplib.SMTP asyncio.open_connection requests.get requests.post requests.request",
    ),
    Route("network", "connect", "network.around_connect", _methods("socket:socket", "connect connect_ex")),
    Route("network", "connect", "network.on_look_up", "socket.getaddrinfo socket.gethostbyname"),
    Route("network", "connect", "network.around_getaddrinfo", "socket:getaddrinfo"),
    Route("network", "connect", "network.on_reverse_look_up", "socket.gethostbyaddr socket.getnameinfo"),
    Route(
        "network",
        "send",
        "network.on_send",
        _methods("socket:socket", "send sendall sendmsg sendfile") + " " + _methods("ssl:SSLSocket", "send write"),
    ),
    Route(
        "network",
        "receive",
        "network.on_receive",
        _methods("socket:socket", "recv recv_into recvfrom recvfrom_into recvmsg recvmsg_into") + " ssl:SSLSocket.read",
    ),
    Route("network", "never", "network.on_new", "socket.__new__"),
    Route("network", "never", "network.on_send_to", "socket.sendto socket.sendmsg"),
    Route("network", "never", "network.on_bind", "socket.bind", "socket.create_server"),
    Route("network", "never", "network.on_listen", "socket:socket.listen"),
    Route(
        "commands",
        "run",
        "commands.on_popen",
        "subprocess.Popen",
        _methods("subprocess", "Popen run call check_call check_output getoutput getstatusoutput")
        + " os.popen asyncio.create_subprocess_exec asyncio.create_subprocess_shell "
        + _methods("get_ipython()", "system getoutput")
        + " %sx %system %sc %pip %conda %%sx %%system %%bash %%sh %%script",
    ),
    Route("commands", "run", "commands.on_system", "os.system", "os.system"),
    Route("commands", "run", "commands.on_spawn", "os.posix_spawn", "os.posix_spawn os.posix_spawnp pty.spawn"),
    Route("commands", "run", "commands.on_windows_spawn", "os.spawn"),
    Route("commands", "run", "commands.on_start_file", "os.startfile"),
    Route("commands", "run", "commands.around_fork_exec", "_posixsubprocess:fork_exec subprocess:_fork_exec"),
    Route("commands", "run", "denied.on_exec", "os.exec", _methods("os", "execv execve execvp execvpe execl execlp")),
    Route(
        "threads",
        "start",
        "threads.around_start",
        "_thread:start_new_thread _thread:start_new _thread:start_joinable_thread "
        "threading:_start_new_thread threading:_start_joinable_thread",
        "threading.Thread threading.Timer _thread.start_new_thread concurrent.futures.ThreadPoolExecutor "
        "multiprocessing.pool.ThreadPool",
    ),
    Route("threads", "start", "threads.on_raw_start", "_thread.start_new_thread _thread.start_joinable_thread"),
    Route(
        "threads",
        "start",
        "threads.on_fork",
        "os.fork os.forkpty",
        "os.fork os.forkpty multiprocessing.Pool multiprocessing.Process multiprocessing.Manager "
        "concurrent.futures.ProcessPoolExecutor",
    ),
    Route("imports", "import", "imports.around_import_module", "importlib:import_module"),
    Route("imports", "import", "imports.on_import_by_name", "importlib:__import__"),
    Route("imports", "import", "imports.on_run_module", "runpy:run_module"),
    Route("denied", "native code", "imports.on_import", "import"),
    Route(
        "denied",
        "native code",
        "denied.on_native",
        "ctypes.dlopen ctypes.dlsym ctypes.dlsym/handle ctypes.call_function ctypes.cdata ctypes.string_at "
        "ctypes.wstring_at ctypes.memoryview_at ctypes.PyObj_FromPtr "
        "ctypes:memmove ctypes:memset ctypes:cast ctypes:CFUNCTYPE ctypes:PYFUNCTYPE _cffi_backend:load_library",
    ),
    Route("denied", "native code", "denied.on_load_extension", "sqlite3.enable_load_extension sqlite3.load_extension"),
    Route("denied", "signals", "denied.on_kill", "os.kill"),
    Route("denied", "signals", "denied.on_kill_group", "os.killpg"),
    Route("denied", "signals", "denied.on_prlimit", "resource.prlimit"),
    Route("denied", "signals", "denied.on_pidfd_signal", "signal:pidfd_send_signal _signal:pidfd_send_signal"),
    Route("denied", "ending the kernel", "denied.on_kill_thread", "signal.pthread_kill"),
    Route("denied", "ending the kernel", "denied.on_own_signal", "signal:raise_signal _signal:raise_signal"),
    Route("denied", "ending the kernel", "denied.on_exit", "os:_exit os:abort posix:_exit posix:abort"),
    Route("denied", "changing Ares", "denied.on_change_interpreter", "sys.addaudithook cpython.PyInterpreterState_New"),
    # CPython swallows exceptions from the `sys.addaudithook` event, so the function is wrapped too.
    Route("denied", "changing Ares", "denied.on_change_interpreter", "sys:addaudithook"),
    Route("denied", "changing Ares", "denied.on_trace_others", "sys:_settraceallthreads sys:_setprofileallthreads"),
    Route("trust", "changing trusted code", "code.on_set_attribute", "object.__setattr__ object.__delattr__"),
    Route("trust", "new code", "code.on_code", "exec function.__new__"),
    Route("trust", "new task", "threads.on_create_task", "asyncio:BaseEventLoop.create_task"),
    Route("trust", "new task", "threads.on_hand_over", "asyncio:run_coroutine_threadsafe"),
)
