"""Confines the current process on Linux, with two features of the kernel that need no privileges.

Landlock limits the files that the process can open. A seccomp filter allows only the system calls
that computing needs. So the process can't use the network, start a process or control another one.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from landlockpy import AccessFS, Ruleset
from seccompy import Action, ArgCmp, CmpOp, Filter

from jaxtutor.classroom.runner.sandbox_paths import SandboxPaths

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_WRITE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
# These rights can't make a symbolic link or a device. So the grader can safely measure the worker's
# folder, and delete it.
_CREATE_MOVE_AND_DELETE = (
    AccessFS.MAKE_REG
    | AccessFS.MAKE_DIR
    | AccessFS.REMOVE_FILE
    | AccessFS.REMOVE_DIR
    | AccessFS.REFER
)

_ALLOWED_CALLS = """
    read write readv writev pread64 pwrite64 preadv pwritev lseek close close_range dup dup2 dup3
    open openat creat stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents getdents64 getcwd chdir fchdir umask flock fsync fdatasync
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate fadvise64 sendfile
    brk mmap munmap mremap mprotect madvise msync mincore membarrier get_mempolicy mbind
    futex rseq set_robust_list set_tid_address sched_yield sched_getaffinity getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times pause alarm
    setitimer getitimer restart_syscall exit exit_group
    getpid gettid getppid getuid geteuid getgid getegid getgroups getrusage getrlimit uname sysinfo
    getrandom pipe pipe2 eventfd eventfd2 poll ppoll select pselect6
    epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom getsockname getpeername getsockopt shutdown
""".split()  # noqa: SIM905 (a list would take over a hundred lines)

_SUCCESS = 0
# These calls are refused too, but with a result that libraries expect. Any other refused call fails
# with "no such call", which libraries can't handle for these.
_REFUSED_CALLS = {
    # Landlock does not cover these. They do nothing and report success, so that shutil.copy works.
    _SUCCESS: ["chmod", "fchmod", "fchmodat", "utimensat"],
    errno.EPERM: ["socket", "socketpair", "fork", "vfork", "clone", "execve", "kill", "tgkill"],
    errno.EINVAL: ["fcntl"],
    errno.ENOTTY: ["ioctl"],
    errno.ENOTSUP: ["listxattr", "llistxattr", "flistxattr"],
}

# These numbers come from the kernel's header files.
_CLONE_THREAD = 0x10000
_SOCK_STREAM = 1
_SOCK_TYPE_MASK = 0xF
_PR_SET_NAME = 15
_PR_GET_NAME = 16
# They duplicate a file descriptor, or use its flags or locks. None of them can send a signal.
_HARMLESS_FCNTLS = {
    "F_DUPFD": 0,
    "F_GETFD": 1,
    "F_SETFD": 2,
    "F_GETFL": 3,
    "F_SETFL": 4,
    "F_GETLK": 5,
    "F_SETLK": 6,
    "F_SETLKW": 7,
    "F_DUPFD_CLOEXEC": 1030,
}
_HARMLESS_IOCTLS = {"TCGETS": 0x5401, "FIONBIO": 0x5421, "FIONCLEX": 0x5450, "FIOCLEX": 0x5451}


def confine(paths: SandboxPaths) -> None:
    """Limits the files and the system calls of this thread, and of any thread that it starts."""
    with Ruleset() as rules:
        for root in paths.readable:
            for path, rights in _rights_to_read(root, paths.private, visited=set()):
                rules.allow_path(path, rights)
        rules.allow_path(paths.readable_by_name, AccessFS.READ_FILE)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | _WRITE)
        rules.allow_path(paths.home, _READ | _WRITE | _CREATE_MOVE_AND_DELETE)
        rules.restrict()
    _system_call_filter().load()


def _rights_to_read(
    path: Path, private: list[Path], visited: set[Path]
) -> Iterator[tuple[Path, AccessFS]]:
    """Yields the paths and rights that allow reading everything under `path` that is not private.

    Landlock's rules can only allow, and can't forbid. So a folder that holds something private is
    not allowed as a whole. Each of its other children is allowed separately.
    """
    if path in private or path in visited or not path.exists():
        return
    visited.add(path)  # symbolic links can form a loop
    if not path.is_dir():
        yield path, AccessFS.READ_FILE
        return
    if not any(private_path.is_relative_to(path) for private_path in private):
        yield path, _READ
        return

    yield path, AccessFS.READ_DIR  # an import needs to list the folder
    for child in path.iterdir():
        target = child.resolve() if child.is_symlink() else child
        links_into_private = target != child and any(map(target.is_relative_to, private))
        if not links_into_private:
            yield from _rights_to_read(target, private, visited)


def _system_call_filter() -> Filter:
    """Returns the seccomp filter. The first rule that matches a call decides what happens to it."""
    # On "no such call", the C library tries an older call instead, which may be an allowed one.
    calls = Filter(default=Action.ERRNO | errno.ENOSYS)
    _allow_harmless_uses(calls)
    _refuse_truncating_without_writing(calls)
    # `Path.touch` makes this call with no times first, and creates its file only if the call fails.
    calls.errno("utimensat", errno.EPERM, args={2: 0})

    for name in _ALLOWED_CALLS:
        with _ignoring_unknown_call():
            calls.allow(name)
    for error, names in _REFUSED_CALLS.items():
        for name in names:
            with _ignoring_unknown_call():
                calls.errno(name, error)
    return calls


def _allow_harmless_uses(calls: Filter) -> None:
    """Allows some dangerous calls, but only with certain arguments.

    `args={0: x}` means that the call's first argument must equal `x`.
    """
    # It may start a thread, but not a process.
    calls.allow("clone", args=_argument_has_bits(0, mask=_CLONE_THREAD, bits=_CLONE_THREAD))
    # asyncio needs a pair of sockets that are connected to each other.
    calls.allow("socketpair", args=_argument_has_bits(1, mask=_SOCK_TYPE_MASK, bits=_SOCK_STREAM))
    # It may send a signal only to itself.
    calls.allow("kill", args={0: os.getpid()})
    calls.allow("tgkill", args={0: os.getpid()})
    # It may read its own resource limits, but not set them.
    calls.allow("prlimit64", args={0: 0, 2: 0})
    # It may name its threads.
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        calls.allow("prctl", args={0: option})
    for command in _HARMLESS_FCNTLS.values():
        calls.allow("fcntl", args={1: command})
    for request in _HARMLESS_IOCTLS.values():
        calls.allow("ioctl", args={1: request})


def _refuse_truncating_without_writing(calls: Filter) -> None:
    """Refuses to open a file with O_TRUNC unless it is opened for writing.

    Before Linux 6.2, Landlock would let a process empty a read-only file in that way.
    """
    index_of_flags = {"open": 1, "openat": 2}
    for name, index in index_of_flags.items():
        for mode in (os.O_RDONLY, os.O_ACCMODE):  # the two modes that need no right to write
            flags = _argument_has_bits(
                index, mask=os.O_ACCMODE | os.O_TRUNC, bits=mode | os.O_TRUNC
            )
            with _ignoring_unknown_call():
                calls.errno(name, errno.EACCES, args=flags)


def _argument_has_bits(index: int, mask: int, bits: int) -> list[ArgCmp]:
    """Returns the condition `arguments[index] & mask == bits`."""
    return [ArgCmp(index, CmpOp.MASKED_EQ, bits, mask)]


def _ignoring_unknown_call() -> contextlib.suppress:
    """Skips a rule for a call that this processor lacks. For example, Arm has no `fork`."""
    return contextlib.suppress(ValueError)
