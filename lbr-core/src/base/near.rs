//! Finds the names that a mistyped one may have meant.

const MOST: usize = 5;

/// The few `candidates` that `wanted` may be a slip for, or a part of; the likeliest first.
///
/// ```
/// assert_eq!(lbr_core::render::text::near_matches("prase", ["main", "json::parse"]), ["json::parse"]);
/// ```
pub fn near_matches<S: AsRef<str>>(
    wanted: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Vec<String> {
    let wanted = last_part(wanted).to_lowercase();
    let allowed = (wanted.len() / 3).clamp(1, 3);
    let starts_a_word = |name: &str| {
        name.match_indices(&wanted)
            .any(|(at, _)| !name[..at].ends_with(char::is_alphanumeric))
    };
    let score = |candidate: &str| {
        let name = last_part(candidate).to_lowercase();
        let close = name.len().abs_diff(wanted.len()) <= allowed;
        let slips = close
            .then(|| distance(wanted.as_bytes(), name.as_bytes()))
            .filter(|&n| n <= allowed);
        slips.or_else(|| (wanted.len() >= 3 && starts_a_word(&name)).then(|| allowed + name.len()))
    };
    let mut scored: Vec<_> = candidates
        .into_iter()
        .filter_map(|candidate| Some((score(candidate.as_ref())?, candidate.as_ref().to_owned())))
        .collect();
    scored.sort_unstable();
    scored.dedup();
    scored
        .into_iter()
        .take(MOST)
        .map(|(_, name)| name)
        .collect()
}

/// `insert`, of `Tree::insert(int)`.
fn last_part(name: &str) -> &str {
    let path = name.split_once('(').map_or(name, |(path, _)| path);
    path.rsplit("::")
        .find(|part| !part.is_empty())
        .unwrap_or(name)
}

/// The edits that turn `a` into `b`, where swapping two neighbours is one.
fn distance(a: &[u8], b: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    let (mut above, mut two_above) = (row.clone(), row.clone());
    for i in 0..a.len() {
        std::mem::swap(&mut two_above, &mut above);
        std::mem::swap(&mut above, &mut row);
        row[0] = i + 1;
        for j in 0..b.len() {
            row[j + 1] = (above[j] + usize::from(a[i] != b[j]))
                .min(above[j + 1] + 1)
                .min(row[j] + 1);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                row[j + 1] = row[j + 1].min(two_above[j - 1] + 1);
            }
        }
    }
    row[b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_come_before_longer_names() {
        let names = ["classify_all", "main", "Tree::classify(int)", "clasify2"];
        assert_eq!(
            near_matches("Classify", names),
            ["Tree::classify(int)", "clasify2", "classify_all"]
        );
        assert!(near_matches("zebra", names).is_empty());
    }
}
