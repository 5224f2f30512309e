//! Finds the names that a mistyped one may have meant.

const MOST: usize = 5;
const LETTERS_PER_SLIP: usize = 3;
const MOST_SLIPS: usize = 3;
/// Fewer letters are a part of too many names.
const SHORTEST_PART: usize = 3;

/// The few `candidates` that `wanted` may be a slip for, or a part of; the likeliest first.
///
/// ```
/// use lbr_core::render::text::near_matches;
///
/// assert_eq!(near_matches("prase", ["main", "json::parse"]), ["json::parse"]);
/// ```
pub fn near_matches<S: AsRef<str>>(
    wanted: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Vec<String> {
    let wanted = last_part(wanted).to_lowercase();
    let allowed = (wanted.len() / LETTERS_PER_SLIP).clamp(1, MOST_SLIPS);
    let starts_a_word = |name: &str| {
        name.match_indices(&wanted)
            .any(|(at, _)| !name[..at].ends_with(char::is_alphanumeric))
    };
    let score = |candidate: &str| {
        let name = last_part(candidate).to_lowercase();
        // Comparing lengths is far cheaper, and rules out most of a large program's names.
        if name.len().abs_diff(wanted.len()) <= allowed {
            let slips = strsim::osa_distance(&wanted, &name);
            if slips <= allowed {
                return Some(slips);
            }
        }
        let is_part = wanted.len() >= SHORTEST_PART && starts_a_word(&name);
        is_part.then(|| allowed + name.len())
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
