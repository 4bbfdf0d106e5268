//! Output for programs.

use anyhow::Result;
use serde_json::Value;

use super::jsonpath::{Path, Template};
use super::layout::table;
use super::line::Line;
use super::streams::{print, write_result};
use snapshot_core::api::text::is_unprintable;

#[derive(Clone, Debug)]
pub enum Format {
    Json,
    Yaml,
    JsonPath(Template),
    /// Each column's heading and path.
    Columns(Vec<(String, Path)>),
}

impl Format {
    pub fn print(&self, document: &Value) -> Result<()> {
        self.print_with(document, true)
    }

    /// Only columns have `headings`. They show a row for each of a list's items, or else one for the document.
    pub fn print_with(&self, document: &Value, headings: bool) -> Result<()> {
        let columns = match self {
            Format::Json => return write_result(json(document)),
            Format::Yaml => return write_result(&yaml(document)?),
            Format::JsonPath(template) => return write_result(template.render(document)),
            Format::Columns(columns) => columns,
        };
        let cell = |texts: Vec<String>| Line::from(if texts.is_empty() { "<none>".into() } else { texts.join(",") });
        let row = |item| columns.iter().map(|(_, path)| cell(path.texts(item))).collect();
        let list = document["items"].as_array().or(document["findings"].as_array());
        let items = list.map_or(std::slice::from_ref(document), Vec::as_slice);
        let headings = headings.then(|| columns.iter().map(|(heading, _)| heading.into()).collect());
        print(table(headings.into_iter().chain(items.iter().map(row)).collect()))
    }
}

fn is_unsafe(c: char) -> bool {
    c != '\n' && is_unprintable(c)
}

/// If the YAML writer leaves an unsafe character bare, JSON serves: it is YAML too.
fn yaml(document: &Value) -> Result<String> {
    let yaml = serde_saphyr::to_string(document)?;
    Ok(if yaml.contains(is_unsafe) { json(document) } else { yaml })
}

fn json(document: &Value) -> String {
    let mut json = String::new();
    for c in format!("{document:#}\n").chars() {
        if is_unsafe(c) { json += &format!("\\u{:04x}", u32::from(c)) } else { json.push(c) }
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_escape_control_characters_and_lose_nothing() {
        for text in ["plain", "two\nlines", "\x1b[2J\r\t", "\x7f\u{9b}", "\u{202e}\u{2028}", "yes", "1e3", "010"] {
            let document = serde_json::json!({"message": text});
            for shown in [json(&document), yaml(&document).unwrap()] {
                assert!(!shown.contains(|c| c != '\n' && is_unprintable(c)), "{shown:?}");
                assert_eq!(serde_saphyr::from_str::<Value>(&shown).unwrap(), document);
            }
        }
    }
}
