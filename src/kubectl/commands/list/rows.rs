//! The rows of `list`.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::sort::SortKey;
use crate::render;
use crate::terminal::{Line, Tone};
use operations::commands::list::{Entry, Listing, Retention};
use operations::commands::verify::Verified;
use operations::domain::diagnosis::State;
use operations::domain::orphans::Orphan;
use operations::domain::survey::Survey;
use operations::support::age::age;
use snapshot_core::api::{
    Content, Family, Id, Kind, Object, Policy, Record, Snapshot, SnapshotSource, Text, Timestamp, Uid,
};

const COLUMNS: [&str; 7] = ["NAME", "SOURCE", "STATE", "SIZE", "POLICY", "DRIVER", "AGE"];
const WIDE_COLUMNS: [&str; 4] = ["CLASS", "CONTENT", "HANDLE", "ERROR"];
const ORPHAN_COLUMNS: [&str; 7] = ["SNAPSHOT", "SOURCE", "STATE", "SIZE", "POLICY", "CONTENT", "AGE"];
const WIDE_ORPHAN_COLUMNS: [&str; 4] = ["CLASS", "DRIVER", "HANDLE", "TAKEN"];
const DELETED_COLUMNS: [&str; 7] = ["SNAPSHOT", "SOURCE", "STATE", "SIZE", "CUT", "DELETED", "EXPIRES"];
const WIDE_DELETED_COLUMNS: [&str; 4] = ["CLASS", "DRIVER", "HANDLE", "CONTENT"];
const STATE_COLUMN: usize = 2;
const NONE: &str = "<none>";

pub struct Layout<'a> {
    pub namespaces: bool,
    pub is_wide: bool,
    /// False if the objects are printed, and not the cells.
    pub is_table: bool,
    pub sort_by: Option<&'a SortKey>,
    pub now: Timestamp,
}

pub struct Table {
    pub header: Vec<Line>,
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Row {
    pub uid: Uid,
    /// Changes when the row does, but for its age.
    pub version: (u64, State),
    pub cells: Vec<Line>,
    state_column: usize,
    /// Unparsed. None for a member that is shown only with its group.
    json: Option<Rc<str>>,
    cut: Option<Timestamp>,
    /// Further fields of the summary, or null.
    more: Value,
}

impl Table {
    pub fn objects(&self) -> Vec<Value> {
        self.rows.iter().filter_map(Row::json).collect()
    }
}

impl Row {
    /// With a summary of what its own fields do not say, or not for every kind.
    pub fn json(&self) -> Option<Value> {
        let mut json: Value = serde_json::from_str(self.json.as_ref()?).ok()?;
        let mut summary = self.more.clone();
        (summary["state"], summary["cut"]) = (json!(self.version.1.word()), json!(self.cut));
        json["summary"] = summary;
        Some(json)
    }

    /// The row of an object that was deleted, or no longer passes the filters.
    pub fn gone(mut self) -> Row {
        self.cells[self.state_column] = Tone::Plain.of("Gone");
        self
    }
}

impl Layout<'_> {
    pub fn snapshots(&self, mut listing: Listing) -> Table {
        let mut entries = std::mem::take(&mut listing.entries);
        if !self.is_table {
            entries = listing.matches.keys().map(|id| Entry { id: id.clone(), members: Vec::new() }).collect();
        }
        let Listing { survey, matches, .. } = &listing;
        if let Some(key) = self.sort_by {
            let state =
                |id: &Id| survey.cache.object(id).map_or(State::Unreadable, |object| State::within(object, survey));
            entries = key.sort(entries, |entry| (listing.json(&entry.id), state(&entry.id)));
        }
        let verified = listing.verified();
        let (retention, verdicts) = (listing.retention(), listing.verdicts());
        let row = |(margin, id): (&str, &Id)| {
            let object = survey.cache.object(id)?;
            let json = matches.get(id).map(|raw| raw.get().into());
            let mut cells = self.snapshot_cells(margin, object, &listing);
            cells.push(listing.cut(id).map_or(NONE.into(), |cut| cut.to_string()).into());
            cells.extend((!retention.is_empty()).then(|| retention_cells(retention.get(id))).into_iter().flatten());
            cells.extend((!verified.is_empty()).then(|| self.verified_cell(verified.get(id))));
            cells.extend((!verdicts.is_empty()).then(|| render::quiesced(verdicts.get(id))));
            Some(self.row(object, survey, cells, json, listing.cut(id)))
        };
        let mut header = self.columns("NAMESPACE", COLUMNS.map(Line::from), WIDE_COLUMNS.map(Line::from));
        header.push("CUT".into());
        header.extend(["SCHEDULE", "HELD"].into_iter().filter(|_| !retention.is_empty()).map(Line::from));
        header.extend((!verified.is_empty()).then(|| "VERIFIED".into()));
        header.extend((!verdicts.is_empty()).then(|| "QUIESCED".into()));
        Table { header, rows: entries.iter().flat_map(with_margins).filter_map(row).collect() }
    }

    pub fn orphans(&self, mut orphans: Vec<Orphan>, survey: &Survey) -> Table {
        let state = |content: &Content| State::within(&content.clone().into(), survey);
        orphans = self.sorted(orphans, survey);
        let row = |Orphan { content, json, history }: Orphan| {
            let cell = |text: Option<&str>| Line::from(text.unwrap_or(NONE));
            let pvc = history.provenance.pvc.map(|pvc| format!("pvc/{pvc}"));
            let volume = history.provenance.volume_handle.map(|handle| format!("volume/{handle}"));
            let source = pvc.or(volume).unwrap_or_else(|| content.meta.family().pick("import", "group").into());
            let usual = [
                Line::from(&content.snapshot.id.name),
                source.into(),
                render::state(state(&content)),
                cell(history.origin.size.as_deref()),
                format!("{:?}", content.policy).into(),
                Line::from(&content.meta.id.name),
                age(content.meta.created, self.now).into(),
            ];
            let wide = [
                cell(content.class.as_deref()),
                Line::from(&content.driver),
                cell(content.handle().map(|handle| &**handle)),
                cell(history.provenance.taken_at.map(|time| format!("{time:.0}")).as_deref()),
            ];
            let cells = self.columns(&content.snapshot.id.namespace, usual, wide);
            self.row(&content.into(), survey, cells, Some(json.get().into()), history.provenance.taken_at)
        };
        let header = self.columns("NAMESPACE", ORPHAN_COLUMNS.map(Line::from), WIDE_ORPHAN_COLUMNS.map(Line::from));
        Table { header, rows: orphans.into_iter().map(row).collect() }
    }

    /// Those in the recycle bin, with a group's members below it.
    pub fn deleted(&self, orphans: Vec<Orphan>, survey: &Survey) -> Table {
        let (members, mut heads): (Vec<_>, Vec<_>) =
            orphans.into_iter().partition(|it| it.content.group_handle().is_some());
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        members
            .into_iter()
            .for_each(|member| by_group.entry(member.content.group_handle().cloned()).or_default().push(member));
        heads = self.sorted(heads, survey);
        let mut rows = Vec::new();
        for head in heads {
            let is_group = head.content.meta.family() == Family::Group;
            let members =
                is_group.then(|| by_group.remove(&head.content.handle().cloned())).flatten().unwrap_or_default();
            let is_lost = members.iter().any(|member| survey.lost_volume(&member.content).is_some());
            rows.push(self.deleted_row(if is_group { "vgs/" } else { "" }, &head, survey, is_lost));
            for (index, member) in members.iter().enumerate() {
                rows.push(self.deleted_row(
                    if index + 1 == members.len() { "└─" } else { "├─" },
                    member,
                    survey,
                    false,
                ));
            }
        }
        // A filter may have left their groups out.
        rows.extend(by_group.values().flatten().map(|member| self.deleted_row("", member, survey, false)));
        let header = self.columns("NAMESPACE", DELETED_COLUMNS.map(Line::from), WIDE_DELETED_COLUMNS.map(Line::from));
        Table { header, rows }
    }

    fn deleted_row(
        &self,
        margin: &str,
        Orphan { content, json, history }: &Orphan,
        survey: &Survey,
        is_lost: bool,
    ) -> Row {
        let (cell, object) = (|text: Option<&str>| Line::from(text.unwrap_or(NONE)), Object::from(content.clone()));
        let (cut, record) = (history.provenance.taken_at.or(content.status.cut_at), content.binned());
        let state = if is_lost { State::Lost } else { State::within(&object, survey) };
        let until =
            record.and_then(|record| record.until).filter(|_| content.policy == Policy::Delete).map(Timestamp::from);
        let pvc = history.provenance.pvc.as_ref().map(|pvc| format!("pvc/{pvc}"));
        let usual = [
            Line::from(margin).and(&content.snapshot.id.name),
            pvc.unwrap_or_else(|| content.meta.family().pick("import", "group").into()).into(),
            render::state(state),
            cell(history.origin.size.as_deref()),
            cell(cut.map(|cut| format!("{cut:.0}")).as_deref()),
            cell(record.map(|record| age(record.at, self.now)).as_deref()),
            until.map_or("never".into(), |until| until.to_string()).into(),
        ];
        let handle = content.handle().map(|handle| &**handle);
        let wide = [content.class.as_deref(), Some(&content.driver), handle, Some(&content.meta.id.name)].map(cell);
        let cells = self.columns(&content.snapshot.id.namespace, usual, wide);
        let row = self.row(&object, survey, cells, Some(json.get().into()), cut);
        let more = json!({"pvc": history.provenance.pvc, "deleted": record.map(|record| record.at), "expires": until});
        Row { version: (row.version.0, state), more, ..row }
    }

    fn sorted(&self, orphans: Vec<Orphan>, survey: &Survey) -> Vec<Orphan> {
        let Some(key) = self.sort_by else { return orphans };
        let json = |orphan: &Orphan| serde_json::from_str(orphan.json.get()).unwrap_or_default();
        key.sort(orphans, |orphan| (json(orphan), State::within(&orphan.content.clone().into(), survey)))
    }

    fn row(
        &self,
        object: &Object,
        survey: &Survey,
        cells: Vec<Line>,
        json: Option<Rc<str>>,
        cut: Option<Timestamp>,
    ) -> Row {
        let (meta, state_column) = (object.meta(), STATE_COLUMN + usize::from(self.namespaces));
        Row {
            uid: meta.uid.clone(),
            version: (meta.version, State::within(object, survey)),
            cells,
            state_column,
            json,
            cut,
            more: Value::Null,
        }
    }

    fn columns(&self, namespace: &str, usual: [Line; 7], wide: [Line; 4]) -> Vec<Line> {
        let wide = wide.into_iter().filter(|_| self.is_wide);
        self.namespaces.then(|| namespace.into()).into_iter().chain(usual).chain(wide).collect()
    }

    fn verified_cell(&self, verified: Option<&Verified>) -> Line {
        let Some(verified) = verified else { return NONE.into() };
        let tone = if verified.passed { Tone::Good } else { Tone::Bad };
        tone.of(verified.word()).and(format!(" {} ago", age(verified.at, self.now)))
    }

    fn snapshot_cells(&self, margin: &str, object: &Object, listing: &Listing) -> Vec<Line> {
        let (survey, is_earlier) = (&listing.survey, listing.of_earlier_claims.contains(&object.meta().id));
        let (meta, snapshot) = (object.meta(), Snapshot::of(object));
        let content = snapshot.and_then(|snapshot| survey.content_of(snapshot));
        let status = snapshot.map(|snapshot| &snapshot.status);
        let cell = |text: Option<&Text>| Line::from(text.map_or(NONE, |text| text));
        let of_content = |text: Option<&Text>| {
            if survey.sees(Kind::Content(meta.family())) { cell(text) } else { "<hidden>".into() }
        };
        let source = snapshot.map(|snapshot| match &snapshot.source {
            SnapshotSource::Claim(claim) if is_earlier => format!("pvc/{claim}(earlier)").into(),
            SnapshotSource::Claim(claim) => format!("pvc/{claim}").into(),
            SnapshotSource::Claims(_) => "group".into(),
            SnapshotSource::Content(_) => match (listing.undeleted(&meta.id).map(|was| was.pvc), meta.family()) {
                (Some(Some(claim)), _) => format!("pvc/{claim}").into(),
                (Some(None), Family::Group) => "group".into(),
                (_, family) => family.pick("import", "group-import").into(),
            },
        });
        let usual = [
            Line::from(margin).and(&meta.id.name),
            cell(source.as_ref()),
            render::state(State::within(object, survey)),
            cell(status.and_then(|status| status.size.as_ref())),
            of_content(content.map(|content| format!("{:?}", content.policy).into()).as_ref()),
            of_content(content.map(|content| &content.driver)),
            age(meta.created, self.now).into(),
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

fn retention_cells(retention: Option<&Retention>) -> [Line; 2] {
    let schedule = retention.and_then(|retention| retention.schedule.as_deref());
    [
        schedule.unwrap_or(NONE).into(),
        if retention.is_some_and(|retention| retention.is_held) { "yes" } else { "no" }.into(),
    ]
}

/// The entry and its members, each with the margin that draws them as a tree.
fn with_margins(entry: &Entry) -> impl Iterator<Item = (&str, &Id)> {
    let margin = |index| if index + 1 == entry.members.len() { "└─" } else { "├─" };
    let members = entry.members.iter().enumerate().map(move |(index, member)| (margin(index), member));
    [("", &entry.id)].into_iter().chain(members)
}
