//! Numbers, times, plurals and lists, as messages and tables write them.

/// `1,234,567`.
pub fn thousands(number: u64) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// At most five characters: `950`, `12.3k`, `4.56M`.
pub fn compact(number: u64) -> String {
    let (mut scaled, mut units) = (
        number as f64,
        ["", "k", "M", "G", "T", "P", "E"].into_iter().peekable(),
    );
    while scaled >= 999.5 && number >= 10_000 {
        scaled /= 1000.0;
        units.next();
    }
    let decimals = if number < 10_000 || scaled >= 99.95 {
        0
    } else {
        1 + usize::from(scaled < 9.995)
    };
    format!("{scaled:.decimals$}{}", units.peek().unwrap_or(&""))
}

/// A share from 0 to 1, as `12.3%`. Only none is `0%`, and only all is `100%`.
pub fn percent(share: f64) -> String {
    match share {
        0.0 | 1.0 => format!("{}%", share * 100.0),
        0.0..0.0005 => "<0.1%".into(),
        0.9995..1.0 => ">99.9%".into(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

/// `1 branch` or `1,200 branches`.
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        thousands(number),
        if number == 1 { one } else { many }
    )
}

/// A time in the unit that suits it: `830 ns`, `5.21 ms`.
pub fn duration(nanoseconds: u64) -> String {
    let (scale, unit) = match nanoseconds {
        ..1_000 => return format!("{nanoseconds} ns"),
        1_000..1_000_000 => (1e3, "us"),
        1_000_000..1_000_000_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    format!("{:.2} {unit}", nanoseconds as f64 / scale)
}

/// The first `most` items with commas between them, and how many more there are.
pub fn list(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {} more", thousands(more as u64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_lists_read_well() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(thousands),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
        assert_eq!([999, 5_210_000].map(duration), ["999 ns", "5.21 ms"]);
        assert_eq!(
            [9999, 12_345, 999_600, u64::MAX].map(compact),
            ["9999", "12.3k", "1.00M", "18.4E"]
        );
        assert_eq!(
            [0.0, 1e-9, 0.1234, 0.99999, 1.0].map(percent),
            ["0%", "<0.1%", "12.3%", ">99.9%", "100%"]
        );
        assert_eq!(list(&["a", "b", "c"], 2), "a, b and 1 more");
    }
}
