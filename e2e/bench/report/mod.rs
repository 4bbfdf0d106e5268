//! The samples, and the table and the chart that show them.

mod chart;
mod figure;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
pub use figure::Figure;
use figure::rounded;
use serde::{Deserialize, Serialize};

use super::Contender;

const SAMPLES_FILE: &str = "samples.json";

/// One sample per round, in ascending order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Results(BTreeMap<Figure, BTreeMap<Contender, Vec<f64>>>);

impl Results {
    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(SAMPLES_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
        read().with_context(|| format!("cannot read {}; run without --keep first", file.display()))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let files =
            [(SAMPLES_FILE, serde_json::to_string(self)?), ("table.md", self.table()), ("chart.svg", chart::svg(self))];
        fs::create_dir_all(folder)
            .and_then(|()| files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text)))
            .with_context(|| format!("cannot write to {}", folder.display()))
    }

    /// These results, with each cell that `newer` has replaced.
    pub fn updated(mut self, newer: &Self) -> Self {
        for (figure, cells) in &newer.0 {
            self.0.entry(*figure).or_default().extend(cells.clone());
        }
        self
    }

    /// In Markdown. A cell is the median, and then the lowest and the highest sample.
    pub fn table(&self) -> String {
        let contenders: BTreeSet<_> = self.0.values().flat_map(BTreeMap::keys).copied().collect();
        let row = |first: &str, cell: &dyn Fn(Contender) -> String, last: &str| {
            format!("| {first} | {} | {last} |\n", Vec::from_iter(contenders.iter().copied().map(cell)).join(" | "))
        };
        let mut table = row("Measure", &|who| who.title().into(), "Target: at most");
        table += &row("---", &|_| "---".into(), "---");
        for &figure in self.0.keys() {
            let verdicts = targets::verdicts(self, figure).join("; ");
            table += &row(figure.title(), &|who| self.cell(figure, who).unwrap_or_default(), &verdicts);
        }
        table
    }

    pub(super) fn add(&mut self, figure: Figure, who: Contender, value: f64) {
        let samples = self.0.entry(figure).or_default().entry(who).or_default();
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }

    fn samples(&self, figure: Figure, who: Contender) -> &[f64] {
        self.0.get(&figure).and_then(|cells| cells.get(&who)).map_or(&[], Vec::as_slice)
    }

    fn median(&self, figure: Figure, who: Contender) -> Option<f64> {
        let samples = self.samples(figure, who);
        Some(samples.get(samples.len() / 2)?.midpoint(samples[(samples.len() - 1) / 2]))
    }

    fn cell(&self, figure: Figure, who: Contender) -> Option<String> {
        let (median, samples) = (figure.show(self.median(figure, who)?), self.samples(figure, who));
        let (lowest, highest) = (rounded(*samples.first()?), rounded(*samples.last()?));
        Some(if lowest == highest { median } else { format!("{median} ({lowest}–{highest})") })
    }
}
