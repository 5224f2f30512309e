//! C code for closures to call, and a process of its own for a test that needs one.

use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::process::Command;

use lbr_testdata::Program;

/// A test program, built as a library and loaded for good.
pub struct Library {
    pub path: PathBuf,
    handle: *mut c_void,
}

impl Library {
    pub fn load(source: &str) -> Self {
        let path = Program::new(source)
            .flags(["-shared", "-fPIC", "-w"])
            .build();
        let name = CString::new(path.to_str().unwrap()).unwrap();
        // SAFETY: the test programs have no constructors.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "{path:?}");
        Self { path, handle }
    }

    /// A function that takes up to two integers or pointers, and returns one or nothing.
    pub fn function(&self, name: &CStr) -> extern "C" fn(u64, u64) -> u64 {
        // SAFETY: all that the tests ask for are such functions, and the ABI lets them ignore
        // arguments.
        unsafe {
            let address = libc::dlsym(self.handle, name.as_ptr());
            assert!(!address.is_null(), "{name:?}");
            std::mem::transmute::<*mut c_void, extern "C" fn(u64, u64) -> u64>(address)
        }
    }

    /// A function that takes nothing.
    pub fn routine(&self, name: &CStr) -> impl Fn() -> u64 + Copy + use<> {
        let function = self.function(name);
        move || function(0, 0)
    }
}

/// Runs the body of the calling test in a copy of this process, where no other test runs.
pub fn alone(body: impl FnOnce()) {
    if std::env::var_os("LBR_TEST_ALONE").is_some() {
        return body();
    }
    let thread = std::thread::current();
    let mut copy = Command::new(std::env::current_exe().unwrap());
    let output = copy
        .args(["--exact", thread.name().unwrap()])
        .env("LBR_TEST_ALONE", "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{}\n{text}", output.status);
}
