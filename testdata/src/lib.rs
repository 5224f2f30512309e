//! Compiles the programs in `testdata/programs` for the tests that trace them.
//!
//! ```no_run
//! let demo = lbr_testdata::Program::new("demo.c").flags(["-O2", "-static"]).build();
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The root of the repository.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("testdata has a parent")
        .into()
}

/// A file in the `shared` folder beside the repository, for tests marked `needs ../shared`.
pub fn shared(name: &str) -> PathBuf {
    let path = repository().with_file_name("shared").join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A C, C++, assembly or Rust source file, and how to compile it.
#[derive(Debug, Clone, Hash)]
pub struct Program {
    source: PathBuf,
    compiler: String,
    flags: Vec<String>,
}

impl Program {
    /// A file in `testdata/programs`, or at an absolute path. It gets `-g -O1` unless later flags
    /// say otherwise.
    pub fn new(source: impl AsRef<Path>) -> Self {
        let source = repository().join("testdata/programs").join(source);
        let (compiler, flags): (_, &[_]) =
            match source.extension().and_then(|extension| extension.to_str()) {
                Some("rs") => (
                    "rustc",
                    &["-Cdebuginfo=2", "--edition=2024", "-Copt-level=1"],
                ),
                Some("cpp") => ("c++", &["-g", "-O1", "-pthread"]),
                _ => ("cc", &["-g", "-O1", "-pthread"]),
            };
        Self {
            source,
            compiler: compiler.into(),
            flags: Vec::new(),
        }
        .flags(flags)
    }

    /// Uses another compiler.
    #[must_use]
    pub fn compiler(mut self, compiler: &str) -> Self {
        self.compiler = compiler.into();
        self
    }

    /// Adds compiler or linker flags.
    #[must_use]
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.flags
            .extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Compiles it, unless an earlier test has. The result is named after the source, and must not
    /// be changed.
    pub fn build(&self) -> PathBuf {
        let text = fs::read(&self.source)
            .unwrap_or_else(|error| panic!("{}: {error}", self.source.display()));
        let mut hasher = DefaultHasher::new();
        (self, text).hash(&mut hasher);
        let folder = repository().join(format!("target/testdata/{:016x}", hasher.finish()));
        fs::create_dir_all(&folder).expect("the target folder is writable");
        let (binary, built) = (
            folder.join(self.source.file_stem().expect("a file")),
            folder.join(".built"),
        );

        let lock = fs::File::create(folder.join(".lock")).expect("the target folder is writable");
        lock.lock().expect("the target folder supports locks");
        if !built.exists() {
            let mut command = Command::new(&self.compiler);
            command
                .arg(&self.source)
                .arg("-o")
                .arg(&binary)
                .args(&self.flags);
            let output = command
                .output()
                .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.compiler));
            assert!(
                output.status.success(),
                "{command:?}:\n{}",
                String::from_utf8_lossy(&output.stderr)
            );
            fs::write(built, "").expect("the target folder is writable");
        }
        binary
    }
}
