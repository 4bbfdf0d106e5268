//! `list`.

mod rows;
mod sort;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::arguments;
use crate::arguments::output::{Output, OutputParser};
use crate::terminal::{self, Format, Line};
use operations::cluster::manifest::{as_list, full_name};
use operations::cluster::{Access, Cluster};
use operations::commands::list::Request;
use operations::domain::diagnosis::State;
use rows::{Row, Table};
use sort::SortKey;

/// `--watch` lists again and again, but spends at most a tenth of its time on that.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # List the snapshots of one PVC, the newest last
  kubectl volumesnapshot list --pvc data --sort-by age
  # Find what has failed, in every namespace
  kubectl volumesnapshot list -A --state failed,lost
  # Name those that are over a month old, to pass them to kubectl delete
  kubectl volumesnapshot list --older-than 30d -o name
  # See what deleted snapshots and namespaces have left
  kubectl volumesnapshot list --orphans
  # See what is in the recycle bin, and until when
  kubectl volumesnapshot list --deleted
  # Choose the columns
  kubectl volumesnapshot list -o custom-columns=NAME:.metadata.name,SIZE:.status.restoreSize
  # Follow the changes
  kubectl volumesnapshot list --watch")]
pub struct List {
    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only those with these labels, such as app=db
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only those of this PVC; may be repeated
    #[arg(long, value_name = "CLAIM", value_delimiter = ',', value_parser = arguments::pvc)]
    pvc: Vec<String>,
    /// Only those in one of these states
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', ignore_case = true, value_parser = state())]
    state: Vec<State>,
    /// Only those of at least this age, such as 12h or 30d
    #[arg(long, value_name = "DURATION", value_parser = arguments::age)]
    older_than: Option<Duration>,
    /// In place of snapshots, the contents whose snapshot is gone: of all namespaces, unless -n names one
    #[arg(long)]
    orphans: bool,
    /// In place of snapshots, those in the recycle bin: of all namespaces, unless -n names one
    #[arg(long, conflicts_with = "orphans")]
    deleted: bool,
    /// Order by name, source, state, size, cut, age (the oldest first), or a JSONPath such as .status.creationTime
    #[arg(long, value_name = "KEY", value_parser = SortKey::parse)]
    sort_by: Option<SortKey>,
    /// Go on, and print each one that changes
    #[arg(short, long)]
    watch: bool,
    /// More columns, the objects, or only their names
    #[arg(short, long, value_name = "FORMAT", value_parser = OutputParser(&["wide", "name"]))]
    output: Option<Output>,
    /// Leave out the line of column names
    #[arg(long)]
    no_headers: bool,
}

fn state() -> impl clap::builder::TypedValueParser<Value = State> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    let find = |word: String| {
        State::ALL.into_iter().find(|state| state.word().eq_ignore_ascii_case(&word)).ok_or("no such state")
    };
    PossibleValuesParser::new(State::ALL.map(State::word)).try_map(find)
}

impl List {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let request = Request {
            // An orphan's namespace may be gone, so the context's says nothing of where to look.
            all_namespaces: self.all_namespaces || ((self.orphans || self.deleted) && access.namespace.is_none()),
            selector: self.selector.clone(),
            pvcs: self.pvc.clone(),
            states: self.state.clone(),
            older_than: self.older_than,
        };
        let table = self.read(&cluster, &request).await?;
        if table.rows.is_empty() && self.is_table() {
            let place =
                if request.all_namespaces { String::new() } else { format!(" in {} namespace", cluster.namespace) };
            terminal::note(format!(
                "No {} found{place}.",
                if self.orphans {
                    "orphaned contents"
                } else if self.deleted {
                    "deleted snapshots"
                } else {
                    "snapshots"
                }
            ));
        }
        if self.watch {
            return self.watch(&cluster, &request, table).await;
        }
        match &self.output {
            Some(Output::Document(format)) => format.print_with(&as_list(table.objects()), !self.no_headers),
            Some(Output::Name) => terminal::print(table.objects().iter().map(full_name)),
            Some(Output::Wide) | None if table.rows.is_empty() => Ok(()),
            Some(Output::Wide) | None => {
                let header = Some(table.header).filter(|_| !self.no_headers);
                terminal::print(terminal::table(
                    header.into_iter().chain(table.rows.into_iter().map(|row| row.cells)).collect(),
                ))
            }
        }
    }

    fn is_table(&self) -> bool {
        matches!(self.output, Some(Output::Wide) | None)
    }

    async fn read(&self, cluster: &Cluster, request: &Request) -> Result<Table> {
        let layout = rows::Layout {
            namespaces: request.all_namespaces,
            is_wide: matches!(self.output, Some(Output::Wide)),
            is_table: self.is_table(),
            sort_by: self.sort_by.as_ref(),
            now: cluster.now(),
        };
        if self.orphans || self.deleted {
            let (orphans, survey) = request.orphans(cluster, self.deleted).await?;
            return Ok(if self.deleted { layout.deleted(orphans, &survey) } else { layout.orphans(orphans, &survey) });
        }
        let shows_state = !matches!(self.output, Some(Output::Name));
        Ok(layout.snapshots(request.listing(cluster, shows_state || self.sort_by.is_some()).await?))
    }

    /// Lists rather than watches, as a row also rests on contents and PVs. It outlasts a lost API server.
    async fn watch(&self, cluster: &Cluster, request: &Request, mut table: Table) -> Result<()> {
        let (mut shown, mut columns) = (BTreeMap::<_, Row>::new(), terminal::Columns::default());
        let (mut wants_header, mut pause) = (!self.no_headers, SHORTEST_PAUSE);
        while !terminal::is_closed() {
            let mut last =
                std::mem::replace(&mut shown, table.rows.iter().map(|row| (row.uid.clone(), row.clone())).collect());
            let mut news: Vec<_> = table
                .rows
                .into_iter()
                .filter(|row| last.remove(&row.uid).is_none_or(|old| old.version != row.version))
                .collect();
            news.extend(last.into_values().map(Row::gone));
            if !news.is_empty() {
                let header = Some(table.header).filter(|_| std::mem::take(&mut wants_header));
                self.print_news(header, news, &mut columns)?;
            }
            let mut failure = String::new();
            table = loop {
                tokio::time::sleep(pause).await;
                let start = Instant::now();
                match self.read(cluster, request).await {
                    Ok(table) => {
                        pause = SHORTEST_PAUSE.max(start.elapsed() * 9);
                        break table;
                    }
                    Err(error) if failure == format!("{error:#}") => {}
                    Err(error) => {
                        failure = format!("{error:#}");
                        terminal::warn(format!("{failure}; trying again"));
                    }
                }
            };
        }
        Ok(())
    }

    fn print_news(&self, header: Option<Vec<Line>>, news: Vec<Row>, columns: &mut terminal::Columns) -> Result<()> {
        let objects = || news.iter().filter_map(Row::json);
        match &self.output {
            Some(Output::Name) => terminal::print(objects().map(|object| full_name(&object))),
            Some(Output::Document(format @ Format::Columns(_))) => {
                format.print_with(&as_list(objects().collect()), header.is_some())
            }
            // As in kubectl, each object is a document of its own.
            Some(Output::Document(format)) => objects().try_for_each(|object| {
                terminal::print(matches!(format, Format::Yaml).then_some("---"))?;
                format.print(&as_list(vec![object])["items"][0])
            }),
            Some(Output::Wide) | None => terminal::print(
                columns.align(header.into_iter().chain(news.into_iter().map(|row| row.cells)).collect()),
            ),
        }
    }
}
