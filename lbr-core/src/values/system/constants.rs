//! The flags and other constants that system calls take, from the headers in include/uapi.

use crate::model::{LAST_SIGNAL, signal_name};
use crate::values::Enumeration;

type Names = &'static [(&'static str, u64)];

/// The bits of `mask` hold one of `values`, and the others are `flags`.
struct ConstantSet {
    name: &'static str,
    mask: u64,
    values: Names,
    /// One that includes another comes before it.
    flags: Names,
}

const fn one_of(name: &'static str, values: Names) -> ConstantSet {
    mixed(name, u64::MAX, values, &[])
}

const fn any_of(name: &'static str, flags: Names) -> ConstantSet {
    mixed(name, 0, &[], flags)
}

const fn mixed(name: &'static str, mask: u64, values: Names, flags: Names) -> ConstantSet {
    ConstantSet {
        name,
        mask,
        values,
        flags,
    }
}

#[rustfmt::skip]
const SETS: &[ConstantSet] = &[
    // Files.
    one_of("dirfd", &[("AT_FDCWD", -100i64 as u64)]),
    mixed("open", 3, &[("O_RDONLY", 0), ("O_WRONLY", 1), ("O_RDWR", 2)], &[
        ("O_CREAT", 0o100), ("O_EXCL", 0o200), ("O_NOCTTY", 0o400), ("O_TRUNC", 0o1000),
        ("O_APPEND", 0o2000), ("O_NONBLOCK", 0o4000), ("O_SYNC", 0o4010000), ("O_DSYNC", 0o10000),
        ("O_DIRECT", 0o40000), ("O_LARGEFILE", 0o100000), ("O_NOFOLLOW", 0o400000),
        ("O_NOATIME", 0o1000000), ("O_CLOEXEC", 0o2000000), ("O_PATH", 0o10000000),
        ("O_TMPFILE", 0o20200000), ("O_DIRECTORY", 0o200000),
    ]),
    any_of("descriptor", &[("O_NONBLOCK", 0o4000), ("O_CLOEXEC", 0o2000000)]),
    any_of("at", &[
        ("AT_SYMLINK_NOFOLLOW", 0x100), ("AT_REMOVEDIR", 0x200), ("AT_SYMLINK_FOLLOW", 0x400),
        ("AT_NO_AUTOMOUNT", 0x800), ("AT_EMPTY_PATH", 0x1000),
    ]),
    any_of("access", &[("F_OK", 0), ("R_OK", 4), ("W_OK", 2), ("X_OK", 1)]),
    one_of("whence", &[
        ("SEEK_SET", 0), ("SEEK_CUR", 1), ("SEEK_END", 2), ("SEEK_DATA", 3), ("SEEK_HOLE", 4),
    ]),
    any_of("rename", &[("RENAME_NOREPLACE", 1), ("RENAME_EXCHANGE", 2), ("RENAME_WHITEOUT", 4)]),
    one_of("fcntl", &[
        ("F_DUPFD", 0), ("F_GETFD", 1), ("F_SETFD", 2), ("F_GETFL", 3), ("F_SETFL", 4),
        ("F_GETLK", 5), ("F_SETLK", 6), ("F_SETLKW", 7), ("F_OFD_GETLK", 36), ("F_OFD_SETLK", 37),
        ("F_OFD_SETLKW", 38), ("F_DUPFD_CLOEXEC", 1030),
    ]),
    any_of("flock", &[("LOCK_SH", 1), ("LOCK_EX", 2), ("LOCK_NB", 4), ("LOCK_UN", 8)]),
    one_of("ioctl", &[
        ("TCGETS", 0x5401), ("TCSETS", 0x5402), ("TCSETSW", 0x5403), ("TIOCGPGRP", 0x540f),
        ("TIOCSPGRP", 0x5410), ("TIOCGWINSZ", 0x5413), ("FIONREAD", 0x541b), ("FIONBIO", 0x5421),
        ("FIOCLEX", 0x5451),
    ]),

    // Memory.
    any_of("prot", &[("PROT_NONE", 0), ("PROT_READ", 1), ("PROT_WRITE", 2), ("PROT_EXEC", 4)]),
    mixed("map", 3, &[("MAP_SHARED", 1), ("MAP_PRIVATE", 2), ("MAP_SHARED_VALIDATE", 3)], &[
        ("MAP_FIXED", 0x10), ("MAP_ANONYMOUS", 0x20), ("MAP_32BIT", 0x40), ("MAP_NORESERVE", 0x4000),
        ("MAP_POPULATE", 0x8000), ("MAP_GROWSDOWN", 0x100), ("MAP_DENYWRITE", 0x800),
        ("MAP_LOCKED", 0x2000), ("MAP_STACK", 0x20000), ("MAP_HUGETLB", 0x40000),
        ("MAP_FIXED_NOREPLACE", 0x100000),
    ]),
    any_of("mremap", &[("MREMAP_MAYMOVE", 1), ("MREMAP_FIXED", 2), ("MREMAP_DONTUNMAP", 4)]),
    one_of("madvise", &[
        ("MADV_NORMAL", 0), ("MADV_RANDOM", 1), ("MADV_SEQUENTIAL", 2), ("MADV_WILLNEED", 3),
        ("MADV_DONTNEED", 4), ("MADV_FREE", 8), ("MADV_DONTFORK", 10), ("MADV_HUGEPAGE", 14),
        ("MADV_NOHUGEPAGE", 15), ("MADV_DONTDUMP", 16),
    ]),

    // Sockets and waiting.
    one_of("family", &[
        ("AF_UNIX", 1), ("AF_INET", 2), ("AF_INET6", 10), ("AF_NETLINK", 16), ("AF_PACKET", 17),
    ]),
    mixed("socket", 0xf,
        &[("SOCK_STREAM", 1), ("SOCK_DGRAM", 2), ("SOCK_RAW", 3), ("SOCK_SEQPACKET", 5)],
        &[("SOCK_CLOEXEC", 0o2000000), ("SOCK_NONBLOCK", 0o4000)],
    ),
    any_of("message", &[
        ("MSG_OOB", 1), ("MSG_PEEK", 2), ("MSG_TRUNC", 0x20), ("MSG_DONTWAIT", 0x40),
        ("MSG_WAITALL", 0x100), ("MSG_NOSIGNAL", 0x4000), ("MSG_MORE", 0x8000),
        ("MSG_CMSG_CLOEXEC", 0x40000000),
    ]),
    one_of("shutdown", &[("SHUT_RD", 0), ("SHUT_WR", 1), ("SHUT_RDWR", 2)]),
    one_of("epoll", &[("EPOLL_CTL_ADD", 1), ("EPOLL_CTL_DEL", 2), ("EPOLL_CTL_MOD", 3)]),
    mixed("futex", 0x7f, &[
        ("FUTEX_WAIT", 0), ("FUTEX_WAKE", 1), ("FUTEX_REQUEUE", 3), ("FUTEX_CMP_REQUEUE", 4),
        ("FUTEX_WAKE_OP", 5), ("FUTEX_LOCK_PI", 6), ("FUTEX_UNLOCK_PI", 7),
        ("FUTEX_WAIT_BITSET", 9), ("FUTEX_WAKE_BITSET", 10),
    ], &[("FUTEX_PRIVATE_FLAG", 128), ("FUTEX_CLOCK_REALTIME", 256)]),
    one_of("clock", &[
        ("CLOCK_REALTIME", 0), ("CLOCK_MONOTONIC", 1), ("CLOCK_PROCESS_CPUTIME_ID", 2),
        ("CLOCK_THREAD_CPUTIME_ID", 3), ("CLOCK_MONOTONIC_RAW", 4), ("CLOCK_BOOTTIME", 7),
    ]),

    // Processes.
    any_of("wait", &[
        ("WNOHANG", 1), ("WUNTRACED", 2), ("WEXITED", 4), ("WCONTINUED", 8), ("WNOWAIT", 0x1000000),
    ]),
    mixed("clone", 0xff, &[("SIGCHLD", 17)], &[
        ("CLONE_VM", 0x100), ("CLONE_FS", 0x200), ("CLONE_FILES", 0x400), ("CLONE_SIGHAND", 0x800),
        ("CLONE_PIDFD", 0x1000), ("CLONE_VFORK", 0x4000), ("CLONE_THREAD", 0x10000),
        ("CLONE_NEWNS", 0x20000), ("CLONE_SYSVSEM", 0x40000), ("CLONE_SETTLS", 0x80000),
        ("CLONE_PARENT_SETTID", 0x100000), ("CLONE_CHILD_CLEARTID", 0x200000),
        ("CLONE_CHILD_SETTID", 0x1000000), ("CLONE_NEWUSER", 0x10000000),
        ("CLONE_NEWPID", 0x20000000), ("CLONE_NEWNET", 0x40000000),
    ]),
    one_of("rlimit", &[
        ("RLIMIT_CPU", 0), ("RLIMIT_FSIZE", 1), ("RLIMIT_DATA", 2), ("RLIMIT_STACK", 3),
        ("RLIMIT_CORE", 4), ("RLIMIT_NPROC", 6), ("RLIMIT_NOFILE", 7), ("RLIMIT_MEMLOCK", 8),
        ("RLIMIT_AS", 9),
    ]),
    any_of("random", &[("GRND_NONBLOCK", 1), ("GRND_RANDOM", 2)]),
    any_of("dlopen", &[
        ("RTLD_LAZY", 1), ("RTLD_NOW", 2), ("RTLD_NOLOAD", 4), ("RTLD_GLOBAL", 0x100),
        ("RTLD_NODELETE", 0x1000),
    ]),
];

/// The set of this name, which is empty if there is none.
pub(super) fn set_called(name: &str) -> Enumeration {
    let owned = |names: Names| names.iter().map(|&(name, n)| (name.into(), n)).collect();
    let mut set = Enumeration {
        is_signed: true,
        ..Enumeration::default()
    };
    if name == "signal" {
        let named = |signal| (signal_name(signal).into(), signal as u64);
        set.mask = u64::MAX;
        set.values = (1..=LAST_SIGNAL).map(named).collect();
    } else if let Some(known) = SETS.iter().find(|known| known.name == name) {
        set.mask = known.mask;
        set.values = owned(known.values);
        set.flags = owned(known.flags);
    }
    set
}

pub(super) fn value_of(name: &str) -> Option<u64> {
    let mut all = SETS
        .iter()
        .flat_map(|set| set.values.iter().chain(set.flags));
    Some(all.find(|(known, _)| *known == name)?.1)
}
