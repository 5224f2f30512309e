//! Patterns with `*` and `?`.

/// Whether all of `text` matches. `*` is any run of bytes, and `?` any one.
pub(crate) fn matches_glob(pattern: &[u8], text: &[u8]) -> bool {
    let (mut p, mut t, mut retry) = (0, 0, None);
    while t < text.len() {
        match (pattern.get(p), retry) {
            (Some(b'*'), _) => (p, retry) = (p + 1, Some((p + 1, t))),
            (Some(&byte), _) if byte == b'?' || byte == text[t] => (p, t) = (p + 1, t + 1),
            (_, Some((after, from))) => (p, t, retry) = (after, from + 1, Some((after, from + 1))),
            _ => return false,
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}
