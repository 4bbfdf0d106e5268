//! Strings that are cheap to copy, and foreign text made fit to show.

use super::pool::Pool;

/// One word wide, where `Arc<str>` takes two. Records are mostly these.
pub type Text = arcstr::ArcStr;

/// One allocation for a string that many objects repeat, such as a finalizer, or that a snapshot and its content
/// both have.
pub fn shared(text: &str) -> Text {
    static POOL: Pool<Text> = Pool::new(|text| Text::strong_count(text) > Some(1));
    POOL.get(text)
}

/// One line of at most `limit` bytes. The middle is what gets cut: causes stand at the end of an error chain.
pub fn fit(text: &str, limit: usize) -> Text {
    const GAP: &str = " [...] ";
    let line: String = text.chars().map(|c| if is_unprintable(c) { ' ' } else { c }).collect();
    if line.len() <= limit {
        return line.into();
    }
    let room = limit.saturating_sub(GAP.len());
    let head = line.floor_char_boundary(room - room / 3);
    let tail = line.ceil_char_boundary(line.len() - room / 3);
    format!("{}{GAP}{}", &line[..head], &line[tail..]).into()
}

pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The first few items, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown = items.iter().take(SHOWN).map(T::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_dns_part(name)
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

fn is_dns_part(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('-')
        && !part.ends_with('-')
        && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

pub fn sha256_hex(parts: &[&str]) -> String {
    use sha2::Digest;
    format!("{:x}", parts.iter().fold(sha2::Sha256::new(), |hash, part| hash.chain_update(part)).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_both_ends_and_whole_characters() {
        let fitted = fit(&format!("start {} timed out", "é".repeat(5000)), 100);
        assert!(fitted.len() <= 100 && fitted.starts_with("start é") && fitted.ends_with("é timed out"), "{fitted}");
    }

    #[test]
    fn control_characters_become_spaces() {
        assert_eq!(&*fit("a\nb\x1b[2J\0\u{202e}c", 100), "a b [2J  c");
    }

    #[test]
    fn names_that_could_leave_their_path_are_no_subdomains() {
        for name in ["", ".", "..", "a/b", "a?watch=1", "A", "-a", "a..b"] {
            assert!(!is_dns_subdomain(name), "{name}");
        }
        assert!(is_dns_subdomain("a-1.b") && !is_dns_label("a-1.b"));
    }
}
