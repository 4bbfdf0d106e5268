//! Whatever the manual points to exists, and so does whatever points to the manual.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use e2e::manual::Page;

use crate::support::*;

/// The folders that hold our own files, apart from the manual.
const SOURCES: [&str; 3] = ["deploy", "e2e", "src"];

pub fn cases() -> Vec<Case> {
    vec![
        case(every_link_and_path_leads_somewhere),
        case(the_readme_links_to_every_page),
        case(the_sources_name_only_pages_that_exist),
    ]
}

/// `path` itself, or every file below it.
fn files(path: PathBuf) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    Ok(path.read_dir()?.map(|entry| files(entry?.path())).collect::<Result<Vec<_>>>()?.concat())
}

fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = files(paths::repository().join("docs"))?;
    pages.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
    Ok(pages)
}

/// Follows a relative link in the file `from`.
fn follow(from: &Path, link: &str) -> Result<()> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.into() } else { from.with_file_name(path) };
    ensure!(target.exists(), "{link}: no such file");
    let has_anchor = anchor.is_empty() || Page::read(target)?.anchors.iter().any(|known| known == anchor);
    ensure!(has_anchor, "{link}: no such heading");
    Ok(())
}

/// Follows a link that starts at the root of the checkout.
fn follow_from_root(link: &str) -> Result<()> {
    follow(&paths::repository().join("README.md"), link)
}

fn report_all(checks: Vec<Result<()>>) -> Result<()> {
    ensure!(!checks.is_empty(), "nothing was found to check");
    let broken: Vec<_> = checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(())
}

async fn every_link_and_path_leads_somewhere() -> Result<()> {
    let is_path = |code: &&String| {
        code.split_once('/').is_some_and(|(folder, _)| SOURCES.contains(&folder)) && !code.contains([' ', '*', '{'])
    };
    let mut checks = Vec::new();
    for file in pages()?.into_iter().chain([paths::repository().join("README.md")]) {
        let page = Page::read(&file)?;
        let links = page.links.iter().filter(|link| !link.contains("://")).map(|link| follow(&file, link));
        let paths = page.code_spans.iter().filter(is_path).map(|path| follow_from_root(path));
        checks.extend(links.chain(paths).map(|check| check.with_context(|| file.display().to_string())));
    }
    report_all(checks)
}

async fn the_readme_links_to_every_page() -> Result<()> {
    let links = Page::read("README.md")?.links;
    for page in pages()? {
        let is_linked = links.iter().any(|link| paths::repository().join(link) == page);
        ensure!(is_linked, "README.md has no link to {}", page.display());
    }
    Ok(())
}

/// Comments, alerts and the chart send their readers to the manual.
async fn the_sources_name_only_pages_that_exist() -> Result<()> {
    let mut checks = Vec::new();
    for source in SOURCES.into_iter().chain(["Dockerfile", "Makefile"]) {
        for file in files(paths::repository().join(source))? {
            let text = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
            let words = text.split(|c: char| !c.is_alphanumeric() && !"/.#-_".contains(c));
            let links = words.filter(|word| word.starts_with("docs/") && word.contains(".md"));
            let followed = links.map(|link| follow_from_root(link.trim_end_matches('.')));
            checks.extend(followed.map(|check| check.with_context(|| file.display().to_string())));
        }
    }
    report_all(checks)
}
