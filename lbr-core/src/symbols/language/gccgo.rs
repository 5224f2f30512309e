//! gccgo's names: `net_1url.QueryEscape` is `net/url.QueryEscape`.

/// Each character that an underscore and a code stand for.
const ESCAPES: &[(char, char)] = &[
    ('_', '_'),
    ('0', '.'),
    ('1', '/'),
    ('2', '*'),
    ('3', ','),
    ('4', '{'),
    ('5', '}'),
    ('6', '['),
    ('7', ']'),
    ('8', '('),
    ('9', ')'),
    ('a', '"'),
    ('b', ' '),
    ('c', ';'),
];

pub(super) fn demangle(symbol: &str) -> Option<String> {
    if !symbol.contains('.') {
        return None;
    }
    // Two dots come before what the compiler made up, as in `main.run..func1`.
    let symbol = symbol.replace("..", ".");
    let (mut name, mut rest) = (String::new(), &*symbol);
    while let Some((plain, escaped)) = rest.split_once('_') {
        name += plain;
        let code = escaped.chars().next()?;
        let digits = match code {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => 0,
        };
        name.push(match digits {
            0 => ESCAPES.iter().find(|&&(known, _)| known == code)?.1,
            _ => char::from_u32(u32::from_str_radix(escaped.get(1..=digits)?, 16).ok()?)?,
        });
        rest = escaped.get(1 + digits..)?;
    }
    Some(name + rest)
}
