//! Fetches debug files and sources from the servers in `DEBUGINFOD_URLS`, into the cache that gdb
//! and elfutils use too (debuginfod-find(1)).

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs, io};

use crate::model::BuildId;

/// How long a server may take to answer, unless `DEBUGINFOD_TIMEOUT` gives the seconds. One may have
/// to unpack a package first.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(30 * 60);
/// Above the debug information of a browser.
const LARGEST_FILE: u64 = 16 << 30;

pub(super) struct DebuginfodClient {
    agent: ureq::Agent,
    cache: PathBuf,
    state: Mutex<ClientState>,
}

#[derive(Default)]
struct ClientState {
    /// Those that have not failed.
    servers: Vec<String>,
    /// What none of them has.
    absent: HashSet<PathBuf>,
    warnings: Vec<String>,
}

impl DebuginfodClient {
    /// `None` if no server is named, or there is nowhere to keep files.
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let servers = urls.split_whitespace().map(|url| url.trim_end_matches('/'));
        let servers: Vec<_> = servers.map(String::from).collect();
        if servers.is_empty() {
            return None;
        }

        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = match variable("DEBUGINFOD_CACHE_PATH") {
            Some(folder) => folder.into(),
            None => caches?.join("debuginfod_client"),
        };
        Some(Self {
            agent: agent(),
            cache,
            state: Mutex::new(ClientState {
                servers,
                ..ClientState::default()
            }),
        })
    }

    /// The debug file of a build. `is_right` is asked before a download is kept.
    pub fn debug_file(&self, id: &BuildId, is_right: &dyn Fn(&Path) -> bool) -> Option<PathBuf> {
        self.fetch(id, "debuginfo", "debuginfo", is_right)
    }

    /// A source file of a build, by the absolute path that its debug information gives.
    pub fn source(&self, id: &BuildId, path: &str) -> Option<PathBuf> {
        use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.');

        let request = format!("source{}", utf8_percent_encode(path, ESCAPED));
        // As one name, so that no path leads out of the cache.
        let name = format!("source{}", path.replace(['/', '\\'], "#"));
        path.starts_with('/')
            .then(|| self.fetch(id, &request, &name, &|_| true))?
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut state.warnings)
    }

    fn fetch(
        &self,
        id: &BuildId,
        request: &str,
        name: &str,
        is_right: &dyn Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let kept = self.cache.join(id.to_string()).join(name);
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        // elfutils leaves an empty file for one that it did not find.
        if kept.metadata().is_ok_and(|file| file.len() > 0) && is_right(&kept) {
            return Some(kept);
        }
        if !state.absent.insert(kept.clone()) {
            return None;
        }

        for server in state.servers.clone() {
            let url = format!("{server}/buildid/{id}/{request}");
            log::info!("fetching {url}");
            match self.download(&url, &kept, is_right) {
                Ok(()) => return Some(kept),
                Err(ureq::Error::StatusCode(400..500)) => {}
                Err(error) => {
                    state.servers.retain(|known| *known != server);
                    state.warnings.push(format!(
                        "nothing more is fetched from {server}, which is in DEBUGINFOD_URLS: {error}"
                    ));
                }
            }
        }
        None
    }

    fn download(
        &self,
        url: &str,
        to: &Path,
        is_right: &dyn Fn(&Path) -> bool,
    ) -> Result<(), ureq::Error> {
        if url.starts_with("https") && !can_encrypt() {
            return Err(io::Error::other("https needs a CPU with AVX2 and ADX").into());
        }
        let response = self.agent.get(url).call()?;
        let mut body = response
            .into_body()
            .into_with_config()
            .limit(LARGEST_FILE)
            .reader();

        let folder = to.parent().unwrap_or(&self.cache);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut body, &mut file)?;
        if !is_right(file.path()) {
            return Err(io::Error::other("it sent the file of another build").into());
        }
        file.persist(to).map_err(|error| error.error)?;
        Ok(())
    }
}

/// Its cryptography is graviola's, which unlike the others' needs no C compiler.
fn agent() -> ureq::Agent {
    let seconds = env::var("DEBUGINFOD_TIMEOUT")
        .ok()
        .and_then(|text| text.parse::<u16>().ok());
    let timeout = seconds.filter(|&seconds| seconds > 0);
    let timeout = timeout.map_or(DEFAULT_TIMEOUT, |seconds| {
        Duration::from_secs(seconds.into())
    });

    let tls = ureq::tls::TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls_graviola::default_provider()))
        .root_certs(ureq::tls::RootCerts::PlatformVerifier);
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_recv_body(Some(LONGEST_DOWNLOAD))
        .build()
        .into()
}

/// graviola panics on an x86-64 CPU from before about 2014.
fn can_encrypt() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("adx");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

impl std::fmt::Debug for DebuginfodClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DebuginfodClient({:?})", self.cache)
    }
}

// Its state holds only lists of strings, which a panic cannot leave half made.
impl std::panic::RefUnwindSafe for DebuginfodClient {}
