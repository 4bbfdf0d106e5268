//! The values of `-o`. A flag of type [`Format`] takes the formats for programs, and one of type [`Output`] takes more.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser, ValueParser, ValueParserFactory};

use crate::terminal::{Format, Path, Template};

const FORMATS: [&str; 4] = ["json", "yaml", "jsonpath=", "custom-columns="];

#[derive(Clone, Debug)]
pub enum Output {
    Wide,
    Name,
    Document(Format),
}

/// Takes the formats for programs, and these of `wide` and `name`.
#[derive(Clone, Copy)]
pub struct OutputParser(pub &'static [&'static str]);

impl OutputParser {
    fn output(self, text: &str) -> Result<Output, String> {
        Ok(match text.split_once('=') {
            None if text == "wide" && self.0.contains(&text) => Output::Wide,
            None if text == "name" && self.0.contains(&text) => Output::Name,
            None if text == "json" => Output::Document(Format::Json),
            None if text == "yaml" => Output::Document(Format::Yaml),
            Some(("jsonpath", template)) if !template.is_empty() => {
                Output::Document(Format::JsonPath(Template::parse(template)?))
            }
            Some(("custom-columns", columns)) => {
                Output::Document(Format::Columns(columns.split(',').map(column).collect::<Result<_, _>>()?))
            }
            _ => {
                let plain = [self.0, &FORMATS[..2]].concat().join(", ");
                return Err(format!("use {plain}, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,..."));
            }
        })
    }
}

fn column(text: &str) -> Result<(String, Path), String> {
    let (heading, path) =
        text.split_once(':').ok_or("write each column as HEADING:PATH, such as NAME:.metadata.name")?;
    Ok((heading.into(), Path::parse(path)?))
}

impl TypedValueParser for OutputParser {
    type Value = Output;

    fn parse_ref(&self, command: &clap::Command, arg: Option<&clap::Arg>, text: &OsStr) -> Result<Output, clap::Error> {
        let parser = *self;
        StringValueParser::new().try_map(move |text| parser.output(&text)).parse_ref(command, arg, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().chain(&FORMATS).map(PossibleValue::new)))
    }
}

impl ValueParserFactory for Format {
    type Parser = ValueParser;

    fn value_parser() -> ValueParser {
        let format = |output| match output {
            Output::Document(format) => Ok(format),
            Output::Wide | Output::Name => Err("use a format for programs"),
        };
        OutputParser(&[]).try_map(format).into()
    }
}
