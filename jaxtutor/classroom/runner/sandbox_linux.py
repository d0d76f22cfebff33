"""Confinement on Linux, which needs no privileges.

Landlock limits the files that a process can open. A seccomp filter allows only the system calls
that computing needs, which rules out sockets, new processes and any hold on other processes.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from landlockpy import AccessFS, Ruleset
from seccompy import Action, ArgCmp, CmpOp, Filter

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_WRITE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
# With no links and no devices, the folder is safe for the grader to measure and to delete.
_MANAGE = (
    AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR
) | AccessFS.REFER

_ALLOWED = """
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
_FAILING = {  # with the error that libraries expect, where "no such call" would upset them
    # Landlock does not cover these. They report success and do nothing, so that shutil.copy works.
    0: ["chmod", "fchmod", "fchmodat", "utimensat"],
    errno.EPERM: ["socket", "socketpair", "fork", "vfork", "clone", "execve", "kill", "tgkill"],
    errno.EINVAL: ["fcntl"],
    errno.ENOTTY: ["ioctl"],
    errno.ENOTSUP: ["listxattr", "llistxattr", "flistxattr"],
}

_CLONE_THREAD = 0x10000
_SOCK_STREAM, _SOCKET_TYPE = 1, 0xF
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_HARMLESS_FCNTLS = [0, 1, 2, 3, 4, 5, 6, 7, 1030]  # duplicating, flags and locks, but no signals
_HARMLESS_IOCTLS = [0x5401, 0x5421, 0x5450, 0x5451]  # TCGETS, FIONBIO, FIONCLEX, FIOCLEX


def confine(home: Path, readable: list[Path], by_name: Path, private: list[Path]) -> None:
    """Applies both limits to this thread, and to any that it starts. See `sandbox.Access`."""
    with Ruleset() as rules:
        for root in readable:
            for path, rights in _readable_parts(root, private, set()):
                rules.allow_path(path, rights)
        rules.allow_path(by_name, AccessFS.READ_FILE)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | _WRITE)
        rules.allow_path(home, _READ | _WRITE | _MANAGE)
        rules.restrict()
    _system_calls().load()


def _readable_parts(
    path: Path, private: list[Path], seen: set[Path]
) -> Iterator[tuple[Path, AccessFS]]:
    """Yields rules that open `path` but for what is private. Landlock has no rule that forbids."""
    if path in private or path in seen or not path.exists():
        return
    seen.add(path)
    if not path.is_dir():
        yield path, AccessFS.READ_FILE
    elif not any(closed.is_relative_to(path) for closed in private):
        yield path, _READ
    else:
        yield path, AccessFS.READ_DIR  # an import lists the folder
        for child in path.iterdir():
            target = child.resolve() if child.is_symlink() else child
            if target == child or not any(map(target.is_relative_to, private)):
                yield from _readable_parts(target, private, seen)


def _system_calls() -> Filter:
    # The C library takes "no such call" as a sign to use an older call, which may be allowed.
    calls = Filter(default=Action.ERRNO | errno.ENOSYS)

    def having(index: int, mask: int, value: int) -> list[ArgCmp]:
        return [ArgCmp(index, CmpOp.MASKED_EQ, value, mask)]

    # The first rule that matches a call decides.
    calls.allow("clone", args=having(0, _CLONE_THREAD, _CLONE_THREAD))
    calls.allow("socketpair", args=having(1, _SOCKET_TYPE, _SOCK_STREAM))  # asyncio needs a pair
    calls.allow("kill", args={0: os.getpid()})
    calls.allow("tgkill", args={0: os.getpid()})
    calls.allow("prlimit64", args={0: 0, 2: 0})  # reading its own limits
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        calls.allow("prctl", args={0: option})
    for command in _HARMLESS_FCNTLS:
        calls.allow("fcntl", args={1: command})
    for request in _HARMLESS_IOCTLS:
        calls.allow("ioctl", args={1: request})
    # Before Linux 6.2, Landlock lets a file be emptied by opening it with O_TRUNC, not to write.
    for name, index in (("open", 1), ("openat", 2)):
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            truncating = having(index, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
            with _if_it_exists():
                calls.errno(name, errno.EACCES, args=truncating)

    calls.errno("utimensat", errno.EPERM, args={2: 0})  # or Path.touch would make no file

    for name in _ALLOWED:
        with _if_it_exists():
            calls.allow(name)
    for error, names in _FAILING.items():
        for name in names:
            with _if_it_exists():
                calls.errno(name, error)
    return calls


def _if_it_exists() -> contextlib.suppress:
    """Arm has none of the oldest calls, such as `open` and `fork`."""
    return contextlib.suppress(ValueError)
