//! kubectl's JSONPath templates. A library evaluates the paths, once they are in the standard notation of RFC 9535.

use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

use snapshot_core::api::text::is_unprintable;

/// The deepest nesting of brackets or ranges. The parsers recurse.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Path(JpQuery);

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Path(Path),
    Range(Path, Template),
}

impl Path {
    /// As in `--sort-by` and custom columns, the braces and the first dot may be left out.
    pub fn parse(text: &str) -> Result<Path, String> {
        let path = text.trim().trim_start_matches('{').trim_end_matches('}').trim().trim_start_matches(['$', '@']);
        let dot = if path.is_empty() || path.starts_with(['.', '[']) { "" } else { "." };
        let query = standard_notation(&format!("{dot}{path}")).and_then(|path| parse_json_path(&path).ok());
        query.map(Path).ok_or_else(|| format!("{text:?} is no JSONPath; write one such as .metadata.name"))
    }

    pub fn find<'a>(&self, document: &'a Value) -> Vec<&'a Value> {
        js_path_process(&self.0, document).into_iter().flatten().map(|found| found.val()).collect()
    }

    /// What it finds, as text that cannot steer a terminal.
    pub fn texts(&self, document: &Value) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        self.find(document).into_iter().map(|value| text(value).replace(is_unprintable, " ")).collect()
    }
}

/// Puts each field name in brackets: kubectl's may hold dashes, slashes and escaped dots, and the standard's may not.
fn standard_notation(path: &str) -> Option<String> {
    let (mut standard, mut chars) = (String::from("$"), path.chars().peekable());
    let (mut quote, mut depth, mut in_number) = (None, 0_usize, false);
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', Some(_)) if chars.peek() == Some(&'.') => continue,
            (_, Some(open)) => quote = (c != open).then_some(open),
            ('"' | '\'', None) => quote = Some(c),
            ('[' | '(', None) => depth = Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH)?,
            (']' | ')', None) => depth = depth.checked_sub(1)?,
            ('.', None) if !in_number => {
                standard.extend(chars.next_if_eq(&'.').map(|_| ".."));
                let mut name = String::new();
                while let Some(c) = chars.next_if(|c| !".[](),=!<>&| ".contains(*c)) {
                    name.push(if c == '\\' { chars.next()? } else { c });
                }
                match name.as_str() {
                    "" => {}
                    "*" => standard += "[*]",
                    name => standard += &format!("[{}]", Value::from(name)),
                }
                continue;
            }
            _ => {}
        }
        in_number = c.is_ascii_digit();
        standard.push(c);
    }
    Some(standard)
}

impl Template {
    pub fn parse(mut text: &str) -> Result<Template, String> {
        Template::parse_block(&mut text, 0)
    }

    /// Reads up to the `{end}` of a range, or to the end of the text.
    fn parse_block(text: &mut &str, depth: usize) -> Result<Template, String> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once('{') {
            let mut quote = None;
            let closes = |c: char| {
                quote = quote.map_or("\"'".contains(c).then_some(c), |open| (c != open).then_some(open));
                c == '}' && quote.is_none()
            };
            let (action, after) = rest.split_once(closes).ok_or("a { has no }")?;
            *text = after;
            parts.push(Part::Text(before.into()));
            parts.push(match (action.trim(), action.trim().strip_prefix("range ")) {
                ("end", _) if depth == 0 => return Err("an {end} has no {range}".into()),
                ("end", _) => return Ok(Template(parts)),
                (_, Some(_)) if depth == MAX_DEPTH => return Err(format!("ranges nest at most {MAX_DEPTH} deep")),
                (_, Some(path)) => Part::Range(Path::parse(path)?, Template::parse_block(text, depth + 1)?),
                (literal, None) if literal.starts_with(['"', '\'']) => {
                    let inner = literal.get(1..literal.len() - 1).unwrap_or_default();
                    let text = serde_json::from_str(&format!("\"{inner}\""));
                    Part::Text(text.map_err(|_| format!("{literal} is no string; write one such as \"\\n\""))?)
                }
                (path, None) if depth > 0 && path.starts_with('$') => {
                    return Err("inside a range, a path cannot start at $".into());
                }
                (path, None) => Part::Path(Path::parse(path)?),
            });
        }
        parts.push(Part::Text(std::mem::take(text).into()));
        Ok(Template(parts))
    }

    pub fn render(&self, document: &Value) -> String {
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Path(path) => path.texts(document).join(" "),
            Part::Range(path, body) => path.find(document).into_iter().map(|item| body.render(item)).collect(),
        };
        self.0.iter().map(render).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_that_makes_no_sense_is_refused() {
        let [brackets, ranges] = [format!("{{.a{}}}", "[?(@".repeat(5000)), "{range .a}".repeat(5000)];
        for text in ["{.a", "{end}", "{.a[}", "{.a]}", "{.a[?(]}", r#"{"\q"}"#, r#"{"}"#, "{.a\\}", &brackets, &ranges]
        {
            assert!(Template::parse(text).is_err(), "{text}");
        }
    }
}
