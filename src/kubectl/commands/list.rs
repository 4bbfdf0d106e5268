//! `list`.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::api::ListParams;
use serde_json::Value;

use super::making::{as_list, full_name};
use crate::cluster::{Access, Survey, if_allowed};
use crate::diagnosis::State;
use crate::terminal::{self, Format, Line};
use snapshot_core::api::{Content, Family, Id, Kind, Object, Record, Scope, Snapshot, SnapshotSource, Text, Timestamp};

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
        let namespace = if self.all_namespaces { Text::default() } else { cluster.namespace.clone() };
        let scope = |family| Scope { kind: Kind::Snapshot(family), namespace: namespace.clone() };
        let params = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let singles = cluster.objects(&scope(Family::Single), params.clone()).await?;
        let groups = match cluster.groups().await? {
            Some(_) => if_allowed(cluster.objects(&scope(Family::Group), params).await)?.unwrap_or_default(),
            None => Vec::new(),
        };
        let objects = || {
            singles.iter().chain(&groups).map(|raw| serde_json::from_str(raw.get())).collect::<Result<Vec<Value>, _>>()
        };
        match self.output {
            Some(Output::Name) => return terminal::print(objects()?.iter().map(full_name)),
            Some(Output::Json) => return Format::Json.print(&as_list(objects()?)),
            Some(Output::Yaml) => return Format::Yaml.print(&as_list(objects()?)),
            Some(Output::Wide) | None => {}
        }

        let mut survey = Survey::default();
        let mut matches = Vec::new();
        for (family, items) in [(Family::Single, &singles), (Family::Group, &groups)] {
            for item in items {
                matches.push(survey.add(Kind::Snapshot(family), item.get())?);
            }
        }
        if matches.is_empty() {
            let place = if self.all_namespaces { String::new() } else { format!(" in {namespace} namespace") };
            terminal::note(format!("No snapshots found{place}."));
            return Ok(());
        }
        if self.selector.is_some() && !groups.is_empty() {
            // Members do not carry their group's labels.
            survey.list(&cluster, scope(Family::Single)).await?;
        }
        let rows = arrange(matches, &survey);
        let contents = rows.iter().filter_map(|(_, id)| survey.cache.readable(id).map(Snapshot::content_id));
        survey.get(&cluster, contents.collect::<Vec<_>>()).await?;

        let header = (!self.no_headers)
            .then(|| self.columns("NAMESPACE", COLUMNS.map(Line::from), WIDE_COLUMNS.map(Line::from)));
        let row = |(margin, id): &(&str, Id)| Some(self.row(margin, survey.cache.object(id)?, &survey, cluster.now()));
        terminal::print(terminal::table(header.into_iter().chain(rows.iter().filter_map(row)).collect()))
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
            State::of(object).line(),
            cell(status.and_then(|status| status.size.as_ref())),
            of_content(content.map(|content| format!("{:?}", content.policy).into()).as_ref()),
            of_content(content.map(|content| &content.driver)),
            terminal::age(meta.created, now).into(),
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

/// In order of namespace and name, with each group's members below it, and the margin that shows so.
fn arrange(mut ids: Vec<Id>, survey: &Survey) -> Vec<(&'static str, Id)> {
    let members = |id: &Id| -> Vec<Id> {
        let group = survey.cache.readable::<Snapshot>(id);
        group.into_iter().flat_map(|group| survey.members(group)).map(|member| member.meta.id.clone()).collect()
    };
    let below: BTreeSet<_> = ids.iter().flat_map(members).collect();
    ids.retain(|id| !below.contains(id));
    ids.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    let mut rows = Vec::new();
    for id in ids {
        let mut members = members(&id);
        let last = members.pop();
        rows.push(("", id));
        rows.extend(members.into_iter().map(|member| ("├─", member)).chain(last.map(|member| ("└─", member))));
    }
    rows
}
