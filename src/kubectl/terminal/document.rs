//! Output for programs.

use anyhow::Result;
use serde_json::Value;

use snapshot_core::api::text::is_unprintable;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, document: &Value) -> Result<()> {
        super::streams::write_result(&self.render(document)?)
    }

    fn render(self, document: &Value) -> Result<String> {
        let is_unsafe = |c: char| c != '\n' && is_unprintable(c);
        if self == Format::Yaml {
            // If the YAML writer leaves such a character bare, JSON serves: it is YAML too.
            let yaml = serde_saphyr::to_string(document)?;
            if !yaml.contains(is_unsafe) {
                return Ok(yaml);
            }
        }
        let mut json = String::new();
        for c in format!("{document:#}\n").chars() {
            if is_unsafe(c) { json += &format!("\\u{:04x}", u32::from(c)) } else { json.push(c) }
        }
        Ok(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_escape_control_characters_and_lose_nothing() {
        for text in ["plain", "two\nlines", "\x1b[2J\r\t", "\x7f\u{9b}", "\u{202e}\u{2028}", "yes", "1e3", "010"] {
            for format in [Format::Json, Format::Yaml] {
                let document = serde_json::json!({"message": text});
                let shown = format.render(&document).unwrap();
                assert!(!shown.contains(|c| c != '\n' && is_unprintable(c)), "{shown:?}");
                assert_eq!(serde_saphyr::from_str::<Value>(&shown).unwrap(), document);
            }
        }
    }
}
