//! `status`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use crate::render;
use crate::terminal::{self, Format, Line, Tone};
use operations::cluster::Access;
use operations::commands::status::{Answer, Item, Outlasts, Request, State};
use operations::support::age::age;
use retention::verification::Outcome;

const NONE: &str = "<none>";
/// Of the reasons below the table. One cause can stop thousands of PVCs.
const REASONS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See how well each PVC of the namespace is protected
  kubectl volumesnapshot status
  # The same for a program, in every namespace
  kubectl volumesnapshot status -A -l app=db -o json")]
pub struct Status {
    /// Show the PVCs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only the PVCs with these labels, such as app=db
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Exit with 1 if a PVC is Failed, Overdue, Uncovered, Unverified or Unknown
    #[arg(long)]
    check: bool,
    /// Print the PVCs as a document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Status {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let items =
            Request { all_namespaces: self.all_namespaces, selector: self.selector.clone() }.run(&cluster).await?;
        match &self.output {
            Some(format) => format.print(&json!({"items": items}))?,
            None if items.is_empty() => terminal::note("No PVCs found."),
            None => terminal::print(self.lines(&items, cluster.now()))?,
        }
        ensure!(!self.check || self.selector.is_none() || !items.is_empty(), "the selector matches no PVC");
        let count = items.iter().filter(|item| item.state.needs_attention()).count();
        ensure!(!self.check || count == 0, "{count} of {} PVCs need attention", items.len());
        Ok(())
    }

    fn lines(&self, items: &[Item], now: Timestamp) -> Vec<Line> {
        let (spare, claims): (Vec<_>, Vec<_>) =
            items.iter().partition(|it| matches!(it.state, State::Kept | State::Scratch));
        let mut header = vec!["PVC", "STATE", "SCHEDULE", "NEWEST", "SNAPSHOTS", "VERIFIED", "OUTLASTS"];
        let has_verdicts = claims.iter().any(|item| item.quiesce.is_some());
        header.extend(has_verdicts.then_some("QUIESCED"));
        let claim_table = self.table(&header, &claims, |item| {
            let no_schedule = if item.state == State::Unknown { "unknown" } else { NONE };
            let mut cells = vec![
                if item.schedules.is_empty() { no_schedule.into() } else { item.schedules.join(",").into() },
                item.newest_cut.map_or(NONE.into(), |cut| age(cut, now)).into(),
                item.snapshots.to_string().into(),
                verified(item, now),
                outlasts(item.outlasts).into(),
            ];
            cells.extend(has_verdicts.then(|| render::quiesced(item.quiesce.as_ref())));
            cells
        });
        let spare_table = self.table(&["PVC", "ROLE", "SIZE", "AGE"], &spare, |item| {
            let age = item.created.map_or(NONE.into(), |created| age(created, now));
            vec![item.size.as_deref().unwrap_or(NONE).into(), age.into()]
        });
        let mut troubled = Vec::from_iter(claims.iter().filter(|item| item.state.needs_attention()));
        troubled.sort_by_key(|item| item.state);
        let place = |item: &Item| if self.all_namespaces { format!("{}/", item.namespace) } else { String::new() };
        let reason = |item: &&&Item| Line::from(format!("{}{}: {}", place(item), item.name, item.reasons.join("; ")));
        let mut reasons = Vec::from_iter(troubled.iter().take(REASONS_SHOWN).map(reason));
        if troubled.len() > REASONS_SHOWN {
            reasons.push(format!("... and {} more; -o json has them all", troubled.len() - REASONS_SHOWN).into());
        }
        Vec::from_iter([claim_table, spare_table, reasons].into_iter().filter(|it| !it.is_empty()))
            .join(&Line::default())
    }

    /// `cells` come after the name and the state.
    fn table(&self, header: &[&str], items: &[&Item], cells: impl Fn(&Item) -> Vec<Line>) -> Vec<Line> {
        let lead = |text: &str| self.all_namespaces.then(|| Line::from(text)).into_iter();
        let row =
            |it: &&Item| lead(&it.namespace).chain([Line::from(&it.name), state(it.state)]).chain(cells(it)).collect();
        let header = (!items.is_empty()).then(|| lead("NAMESPACE").chain(header.iter().map(Line::from)).collect());
        terminal::table(header.into_iter().chain(items.iter().map(row)).collect()).into_iter().collect()
    }
}

fn state(state: State) -> Line {
    match state {
        State::Ok => Tone::Good.of("OK"),
        State::Unknown | State::Unverified | State::Waiting => Tone::Warning.of(format!("{state:?}")),
        _ if state.needs_attention() => Tone::Bad.of(format!("{state:?}")),
        _ => format!("{state:?}").into(),
    }
}

fn verified(item: &Item, now: Timestamp) -> Line {
    let Some(record) = &item.verification else { return NONE.into() };
    let word = match record.result {
        Outcome::Passed if record.is_stale(now) => Tone::Warning.of("stale"),
        Outcome::Passed => Tone::Good.of("passed"),
        result => Tone::Bad.of(result.word()),
    };
    word.and(format!(" {} ago", age(record.time, now)))
}

fn outlasts(Outlasts { bad_write, claim_deletion, namespace_deletion }: Outlasts) -> String {
    let all = [(bad_write, "write"), (claim_deletion, "pvc"), (namespace_deletion, "namespace")];
    let mut words = Vec::from_iter(all.into_iter().filter_map(|(answer, word)| match answer {
        Answer::Yes => Some(word),
        Answer::Unknown => Some("unknown"),
        Answer::No => None,
    }));
    words.dedup();
    if words.is_empty() { "nothing".into() } else { words.join(",") }
}
