//! The `bpf` system call. Nothing is pinned, so every object ends with its descriptor, even at
//! `kill -9`.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::{Error, ErrorKind};

#[derive(Clone, Copy)]
enum BpfCommand {
    CreateMap = 0,
    Lookup = 1,
    Update = 2,
    Delete = 3,
    Load = 5,
    TestRun = 10,
    OpenRawTracepoint = 17,
}

/// `union bpf_attr`, filled in by byte offset.
struct BpfAttr([u8; 128]);

impl BpfAttr {
    fn new() -> Self {
        Self([0; 128])
    }

    fn bytes(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }

    fn number(self, offset: usize, number: u32) -> Self {
        self.bytes(offset, &number.to_ne_bytes())
    }

    fn pointer<T>(self, offset: usize, pointer: *const T) -> Self {
        self.bytes(offset, &pointer.expose_provenance().to_ne_bytes())
    }

    /// # Safety
    /// Each pointer must be valid for what `command` does with it.
    unsafe fn call(&mut self, command: BpfCommand) -> io::Result<i32> {
        // SAFETY: passed on to the caller.
        match unsafe {
            libc::syscall(
                libc::SYS_bpf,
                command as usize,
                self.0.as_mut_ptr(),
                self.0.len(),
            )
        } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    }

    /// # Safety
    /// As for `call`, and `command` must return a new descriptor.
    unsafe fn open(mut self, command: BpfCommand) -> io::Result<OwnedFd> {
        // SAFETY: passed on to the caller.
        unsafe { self.call(command).map(|fd| OwnedFd::from_raw_fd(fd)) }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum MapKind {
    Hash = 1,
    Array = 2,
    LruHash = 9,
    Ring = 27,
}

#[derive(Debug)]
pub(crate) struct BpfMap {
    fd: OwnedFd,
    key_size: usize,
    value_size: usize,
}

impl BpfMap {
    pub fn new(
        kind: MapKind,
        key_size: usize,
        value_size: usize,
        entries: usize,
    ) -> io::Result<Self> {
        const ALLOCATE_ON_DEMAND: u32 = 1;
        let flags = if matches!(kind, MapKind::Hash) {
            ALLOCATE_ON_DEMAND
        } else {
            0
        };
        let attr = BpfAttr::new()
            .number(0, kind as u32)
            .number(4, key_size as u32)
            .number(8, value_size as u32);
        // SAFETY: no pointer is passed.
        let fd = unsafe {
            attr.number(12, entries as u32)
                .number(16, flags)
                .bytes(28, b"lbr")
                .open(BpfCommand::CreateMap)
        }?;
        Ok(Self {
            fd,
            key_size,
            value_size,
        })
    }

    /// An array of one value.
    pub fn single(value_size: usize) -> io::Result<Self> {
        Self::new(MapKind::Array, size_of::<u32>(), value_size, 1)
    }

    fn element(
        &self,
        command: BpfCommand,
        key: &[u64],
        value: Option<&mut [u64]>,
    ) -> io::Result<()> {
        assert!(
            size_of_val(key) >= self.key_size
                && value
                    .as_ref()
                    .is_none_or(|value| size_of_val(*value) == self.value_size)
        );
        let attr = BpfAttr::new()
            .number(0, self.as_raw_fd() as u32)
            .pointer(8, key.as_ptr());
        let value = value.map_or(std::ptr::null_mut(), <[u64]>::as_mut_ptr);
        // SAFETY: the key and the value are as large as the kernel expects.
        unsafe { attr.pointer(16, value).call(command).map(drop) }
    }

    pub fn get<const WORDS: usize>(&self, key: &[u64]) -> Option<[u64; WORDS]> {
        let mut value = [0; WORDS];
        self.element(BpfCommand::Lookup, key, Some(&mut value))
            .ok()
            .map(|()| value)
    }

    pub fn set<const WORDS: usize>(&self, key: &[u64], mut value: [u64; WORDS]) -> io::Result<()> {
        self.element(BpfCommand::Update, key, Some(&mut value))
    }

    pub fn remove(&self, key: &[u64]) {
        // A key that is not there is as good as removed.
        let _ = self.element(BpfCommand::Delete, key, None);
    }
}

impl AsRawFd for BpfMap {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

/// What a program can be attached to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BpfHook {
    Breakpoint,
    /// A kprobe, kretprobe or uprobe.
    Probe,
    /// The entry of the function with this BTF id.
    Fentry(u32),
    Fexit(u32),
    RawTracepoint,
    /// A tracepoint that exists only as a perf event, as those of single system calls do.
    EventTracepoint,
}

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub(crate) struct BpfInstruction {
    pub code: u8,
    /// The destination in the low half, and the source in the high.
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

#[derive(Debug)]
pub(crate) struct BpfProgram(OwnedFd);

/// Keeps a program attached.
#[derive(Debug)]
pub(crate) struct BpfLink(#[allow(dead_code, reason = "held until it is dropped")] OwnedFd);

impl BpfProgram {
    pub(crate) fn load(hook: BpfHook, code: &[BpfInstruction]) -> io::Result<Self> {
        let (kind, attach_kind, function) = match hook {
            BpfHook::Probe => (2, 0, 0),
            BpfHook::EventTracepoint => (5, 0, 0),
            BpfHook::Breakpoint => (7, 0, 0),
            BpfHook::RawTracepoint => (17, 0, 0),
            BpfHook::Fentry(function) => (26, 24, function),
            BpfHook::Fexit(function) => (26, 25, function),
        };
        let attr = || {
            let attr = BpfAttr::new()
                .number(0, kind)
                .number(4, code.len() as u32)
                .pointer(8, code.as_ptr());
            // The snapshot helper is only for programs under a licence that is compatible with the
            // GPL.
            attr.pointer(16, c"Dual MIT/GPL".as_ptr())
                .bytes(48, b"lbr")
                .number(68, attach_kind)
                .number(108, function)
        };
        let load = |attr: &dyn Fn() -> BpfAttr| loop {
            // SAFETY: the code, the licence and any log outlive the call, and their sizes are as
            // given.
            match unsafe { attr().open(BpfCommand::Load) } {
                // The verifier gives up when a signal arrives.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        };
        load(&attr).map(Self).map_err(|error| {
            let mut log = vec![0u8; 1 << 20];
            let (size, start) = (log.len() as u32, log.as_mut_ptr());
            let _ = load(&|| attr().number(24, 1).number(28, size).pointer(32, start));
            let log =
                String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default())
                    .into_owned();
            match log.lines().rfind(|line| !line.starts_with("processed ")) {
                Some(verdict) => io::Error::other(format!("the BPF verifier says: {verdict}")),
                None => error,
            }
        })
    }

    /// Attaches to the raw tracepoint of this name, or with none to the function that the program
    /// was loaded for.
    pub fn attach(&self, tracepoint: Option<&str>) -> io::Result<BpfLink> {
        let name = tracepoint.map(CString::new).transpose()?;
        let attr = BpfAttr::new().pointer(
            0,
            name.as_ref().map_or(std::ptr::null(), |name| name.as_ptr()),
        );
        // SAFETY: the name outlives the call.
        unsafe {
            attr.number(8, self.as_raw_fd() as u32)
                .open(BpfCommand::OpenRawTracepoint)
                .map(BpfLink)
        }
    }

    /// Runs a raw-tracepoint program here and now, and gives its result.
    pub fn run(&self) -> io::Result<i32> {
        let mut attr = BpfAttr::new().number(0, self.as_raw_fd() as u32);
        // SAFETY: no pointer is passed.
        unsafe { attr.call(BpfCommand::TestRun) }?;
        Ok(i32::from_ne_bytes(attr.0.as_chunks().0[1]))
    }
}

impl AsRawFd for BpfProgram {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Explains a failure to create a map or to load a program.
pub(crate) fn explain(error: io::Error) -> Error {
    let unavailable = |cause| Error::new(ErrorKind::Unavailable, cause);
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            unavailable("hardware snapshots need BPF, which this user may not load")
                .with_remedy("run lbr as root; for user code, CAP_BPF and CAP_PERFMON are enough")
        }
        Some(libc::ENOSYS) => unavailable("hardware snapshots need BPF, which this kernel lacks")
            .with_remedy("boot one with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS"),
        _ => {
            Error::io("load the snapshot program", error).with_remedy("run `lbr doctor --selftest`")
        }
    }
}
