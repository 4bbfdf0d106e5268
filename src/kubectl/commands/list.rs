//! `list`.

use anyhow::Result;

use crate::render;
use crate::terminal::{self, Format, Line};
use operations::age::age;
use operations::cluster::Access;
use operations::diagnosis::State;
use operations::list::{Entry, Listing, Request};
use operations::manifest::{as_list, full_name};
use operations::survey::Survey;
use snapshot_core::api::{Content, Id, Kind, Object, Record, Snapshot, SnapshotSource, Text, Timestamp};

const COLUMNS: [&str; 7] = ["NAME", "SOURCE", "STATE", "SIZE", "POLICY", "DRIVER", "AGE"];
const WIDE_COLUMNS: [&str; 4] = ["CLASS", "CONTENT", "HANDLE", "ERROR"];
const NONE: &str = "<none>";

#[derive(clap::Args)]
pub struct List {
    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only those with these labels, such as app=db
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// More columns, the objects, or only their names
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
    /// Leave out the line of column names
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Wide,
    Name,
    Json,
    Yaml,
}

impl List {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let request = Request { all_namespaces: self.all_namespaces, selector: self.selector.clone() };
        match self.output {
            Some(Output::Name) => return terminal::print(request.objects(&cluster).await?.iter().map(full_name)),
            Some(Output::Json) => return Format::Json.print(&as_list(request.objects(&cluster).await?)),
            Some(Output::Yaml) => return Format::Yaml.print(&as_list(request.objects(&cluster).await?)),
            Some(Output::Wide) | None => {}
        }

        let Listing { entries, survey } = request.listing(&cluster).await?;
        if entries.is_empty() {
            let place =
                if self.all_namespaces { String::new() } else { format!(" in {} namespace", cluster.namespace) };
            terminal::note(format!("No snapshots found{place}."));
            return Ok(());
        }
        let header = (!self.no_headers)
            .then(|| self.columns("NAMESPACE", COLUMNS.map(Line::from), WIDE_COLUMNS.map(Line::from)));
        let row = |(margin, id): (&str, &Id)| Some(self.row(margin, survey.cache.object(id)?, &survey, cluster.now()));
        terminal::print(terminal::table(
            header.into_iter().chain(entries.iter().flat_map(with_margins).filter_map(row)).collect(),
        ))
    }

    fn columns(&self, namespace: &str, usual: [Line; 7], wide: [Line; 4]) -> Vec<Line> {
        let wide = wide.into_iter().filter(|_| self.output == Some(Output::Wide));
        self.all_namespaces.then(|| namespace.into()).into_iter().chain(usual).chain(wide).collect()
    }

    fn row(&self, margin: &str, object: &Object, survey: &Survey, now: Timestamp) -> Vec<Line> {
        let (meta, snapshot) = (object.meta(), Snapshot::of(object));
        let content = snapshot.and_then(|snapshot| {
            survey.cache.readable::<Content>(&snapshot.content_id()).filter(|content| snapshot.is_bound_to(content))
        });
        let status = snapshot.map(|snapshot| &snapshot.status);
        let cell = |text: Option<&Text>| Line::from(text.map_or(NONE, |text| text));
        let of_content = |text: Option<&Text>| {
            if survey.sees(Kind::Content(meta.family())) { cell(text) } else { "<hidden>".into() }
        };
        let source = snapshot.map(|snapshot| match &snapshot.source {
            SnapshotSource::Claim(claim) => format!("pvc/{claim}").into(),
            SnapshotSource::Claims(_) => "group".into(),
            SnapshotSource::Content(_) => snapshot.meta.family().pick("import", "group-import").into(),
        });
        let usual = [
            Line::from(margin).and(&meta.id.name),
            cell(source.as_ref()),
            render::state(State::of(object)),
            cell(status.and_then(|status| status.size.as_ref())),
            of_content(content.map(|content| format!("{:?}", content.policy).into()).as_ref()),
            of_content(content.map(|content| &content.driver)),
            age(meta.created, now).into(),
        ];
        let wide = [
            cell(snapshot.and_then(|snapshot| snapshot.class.as_ref())),
            cell(status.and_then(|status| status.content.as_ref())),
            of_content(content.and_then(Content::handle)),
            cell(status.and_then(|status| status.error.as_ref())),
        ];
        self.columns(&meta.id.namespace, usual, wide)
    }
}

/// The entry and its members, each with the margin that draws them as a tree.
fn with_margins(entry: &Entry) -> impl Iterator<Item = (&str, &Id)> {
    let margin = |index| if index + 1 == entry.members.len() { "└─" } else { "├─" };
    let members = entry.members.iter().enumerate().map(move |(index, member)| (margin(index), member));
    [("", &entry.id)].into_iter().chain(members)
}
