//! The manual as test input: its pages, and the shell and cluster in which a reader would type its commands.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeStream};
use serde_json::json;

use crate::api::{Api, kind, merged};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::names::{IS_DEFAULT_CLASS, IS_DEFAULT_GROUP_CLASS};
use crate::sandbox::{Sandbox, Volume, manifest};
use crate::{paths, tools};

#[derive(Default)]
pub struct Page {
    pub anchors: Vec<String>,
    /// Where its links and images point.
    pub links: Vec<String>,
    /// What it has between single backticks.
    pub code_spans: Vec<String>,
    pub blocks: Vec<CodeBlock>,
}

pub struct CodeBlock {
    /// The anchor of the last heading above it.
    pub section: String,
    pub language: String,
    pub text: String,
}

impl Page {
    /// A relative `file` starts at the root of the checkout.
    pub fn read(file: impl AsRef<Path>) -> Result<Page> {
        let file = paths::repository().join(file);
        let markdown = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let (mut page, mut text, mut language) = (Page::default(), String::new(), String::new());
        for event in TextMergeStream::new(Parser::new_ext(&markdown, Options::ENABLE_TABLES)) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = if let CodeBlockKind::Fenced(name) = kind { name.to_string() } else { String::new() };
                }
                Event::End(TagEnd::CodeBlock) => {
                    let section = page.anchors.last().cloned().unwrap_or_default();
                    page.blocks.push(CodeBlock { section, language: language.clone(), text: text.clone() });
                }
                Event::Text(words) => text.push_str(&words),
                Event::Code(code) => {
                    text.push_str(&code);
                    page.code_spans.push(code.to_string());
                }
                _ => {}
            }
        }
        Ok(page)
    }

    /// By GitHub's rules: lower case, no punctuation, dashes for spaces, and a number on a repeat.
    fn add_anchor(&mut self, heading: &str) {
        let is_dropped = |c: char| !c.is_alphanumeric() && !"-_ ".contains(c);
        let plain = heading.to_lowercase().replace(is_dropped, "").replace(' ', "-");
        let (mut anchor, mut repeat) = (plain.clone(), 0);
        while self.anchors.contains(&anchor) {
            repeat += 1;
            anchor = format!("{plain}-{repeat}");
        }
        self.anchors.push(anchor);
    }
}

/// The `sh` blocks of one section, such as `docs/install.md#uninstall`, as one script.
pub fn script(link: &str) -> Result<String> {
    let (file, anchor) = link.split_once('#').with_context(|| format!("{link} names no section"))?;
    let blocks = Page::read(file)?.blocks.into_iter();
    let script: String =
        blocks.filter(|block| block.section == anchor && block.language == "sh").map(|block| block.text).collect();
    ensure!(!script.is_empty(), "{link} has no sh block");
    Ok(script)
}

/// Runs `script` as the cluster's administrator, with kubectl and `programs` on `PATH`, up to its first failure.
/// It inherits no other variable, so it cannot find the developer's own cluster.
pub fn shell(cluster: &Cluster, programs: &[PathBuf], script: &str) -> Result<Command> {
    let kubectl = tools::kubectl()?;
    let folders = programs.iter().chain([&kubectl]).map(|program| program.with_file_name(""));
    let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-e", "-c", script]).stdin(Stdio::null()).env_clear();
    shell.env("PATH", path).env("HOME", cluster.file("")).env("KUBECONFIG", cluster.admin_kubeconfig());
    Ok(shell)
}

/// Makes what `make up` offers, and the manual's examples start from: the default classes `demo`, and the PVC `data`.
pub async fn set_up_examples(api: &Api, driver: &Driver) -> (Sandbox, Volume) {
    for (kind, is_default) in [(kind::CLASS, IS_DEFAULT_CLASS), (kind::GROUP_CLASS, IS_DEFAULT_GROUP_CLASS)] {
        let class = json!({"metadata": {"annotations": {is_default: "true"}}, "driver": driver.name(), "deletionPolicy": "Delete"});
        api.create(merged(manifest(kind, "", "demo"), class)).await;
    }
    let sandbox = Sandbox::over(api, "default", driver);
    let volume = sandbox.volume("data").await;
    (sandbox, volume)
}
