//! `explain`.

use anyhow::Result;
use serde_json::json;

use crate::terminal::{self, Format, Line, Tone, Tree};
use crate::{arguments, render};
use operations::cluster::{Access, Cluster, Event};
use operations::commands::explain::{self, Explanation};
use operations::commands::list;
use operations::domain::diagnosis::{NextTry, State};
use operations::domain::provenance::Provenance;
use operations::domain::survey::Survey;
use operations::support::age::age;
use operations::support::name::Target;
use snapshot_core::api::{Claim, ClaimPhase, Content, Id, Meta, Object, Record, Snapshot, names};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See how a snapshot stands, and what would unblock it
  kubectl volumesnapshot explain nightly
  # Print only the reason, for a script
  kubectl volumesnapshot explain vs/nightly -o jsonpath='{.reason}'")]
pub struct Explain {
    /// The snapshot or group; vgs/NAME for a group that shares a snapshot's name
    #[arg(id = "snapshot_or_group", value_name = "NAME", value_parser = arguments::target)]
    target: Target,
    /// Print the explanation for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Explain {
    pub async fn run(self, access: &Access) -> Result<()> {
        let cluster = access.connect().await?;
        let Explanation {
            object,
            survey,
            verdict,
            message,
            next_try,
            provenance,
            verified,
            quiesce,
            rollbacks,
            remedies,
            events,
        } = explain::run(&cluster, &self.target).await?;
        let id = &object.meta().id;
        let cut = Snapshot::of(&object).and_then(|snapshot| list::cut(snapshot, provenance.as_ref()));

        if let Some(format) = self.output {
            return format.print(&json!({
                "kind": id.kind.name(),
                "namespace": id.namespace,
                "name": id.name,
                "state": State::within(&object, &survey).word(),
                "cut": cut,
                "reason": verdict.label(),
                "message": message,
                "nextTry": next_try,
                "importedFrom": provenance,
                "verified": verified,
                "quiesce": quiesce,
                "rollbacks": rollbacks,
                "remedies": remedies,
                "events": events,
                "hidden": survey.hidden.iter().map(|kind| kind.name()).collect::<Vec<_>>(),
            }));
        }
        let mut lines = Chain { survey: &survey, cluster: &cluster }.tree(&object).lines();
        lines.extend(cut.map(|cut| format!("Cut at {cut}, {} ago", age(cut, cluster.now())).into()));
        lines.extend(quiesce.map(|verdict| sentence(&verdict.to_string()).into()));
        lines.extend(provenance.as_ref().map(imported_from));
        lines.extend(verified.map(|it| format!("Verification {} {} ago", it.word(), age(it.at, cluster.now())).into()));
        lines.extend([Line::default(), Tone::Strong.of(sentence(&message))]);
        lines.extend(rollbacks.iter().map(|message| Tone::Warning.of(sentence(message))));
        lines.extend(next_try.map(|NextTry { at, announced }| {
            match (announced, age(cluster.now(), at)) {
                (true, pause) => format!("The next try is in {pause}, at {at}.").into(),
                (false, pause) => format!(
                    "The next try is within {pause}, unless --retry-interval flags are set where the driver is called."
                )
                .into(),
            }
        }));
        if !events.is_empty() {
            lines.extend([Line::default(), "Events:".into()]);
            let row = |event: &Event| {
                let reason = if event.warning { Tone::Warning } else { Tone::Plain }.of(&event.reason);
                let age = format!("  {} ago", age(event.at, cluster.now()));
                vec![age.into(), (&event.object).into(), reason, (&event.message).into()]
            };
            lines.extend(terminal::table(events.iter().map(row).collect()));
        }
        lines.extend((!remedies.is_empty()).then(Line::default));
        lines.extend(remedies.iter().flat_map(|remedy| render::remedy(remedy, "")));
        terminal::print(lines)
    }
}

fn imported_from(Provenance { namespace, name, pvc, volume_handle, taken_at }: &Provenance) -> Line {
    let facts = [
        namespace.as_ref().zip(name.as_ref()).map(|(namespace, name)| format!("snapshot {namespace}/{name}")),
        pvc.as_ref().map(|pvc| format!("PVC {pvc}")),
        volume_handle.as_ref().map(|handle| format!("volume {handle}")),
        taken_at.map(|time| format!("taken at {time}")),
    ];
    format!("Imported from: {}", Vec::from_iter(facts.into_iter().flatten()).join(", ")).into()
}

fn sentence(text: &str) -> String {
    let mut chars = text.trim_end_matches('.').chars();
    chars.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(chars).chain(['.']).collect()
}

/// Draws the way from a PVC to its snapshot, the content and the backend.
struct Chain<'a> {
    survey: &'a Survey,
    cluster: &'a Cluster,
}

impl Chain<'_> {
    fn tree(&self, object: &Object) -> Tree {
        Snapshot::of(object)
            .map_or_else(|| Tree::new(self.line(&object.meta().id, []), []), |snapshot| self.source(snapshot))
    }

    fn source(&self, snapshot: &Snapshot) -> Tree {
        let tree = self.snapshot(snapshot);
        match Survey::source_of(snapshot).filter(|claim| !claim.name.is_empty()) {
            Some(claim) => Tree::new(self.claim(&claim), [tree]),
            None => tree,
        }
    }

    fn claim(&self, id: &Id) -> Line {
        let claim = self.survey.cache.readable::<Claim>(id);
        let volume = claim.and_then(Claim::volume_id).map(|volume| format!("volume {}", volume.name));
        let held = claim.filter(|claim| claim.meta.has(names::CLAIM_AS_SOURCE)).map(|_| "held for a snapshot".into());
        self.line(id, [volume, held])
    }

    fn snapshot(&self, snapshot: &Snapshot) -> Tree {
        let Snapshot { meta, status, .. } = snapshot;
        let facts = [
            status.size.as_deref().map(String::from),
            snapshot.class.as_ref().map(|class| format!("class {class}")),
            snapshot.group_id().map(|group| format!("member of {}", group.name)),
            Some(format!("{} old", age(meta.created, self.cluster.now()))),
        ];
        let content = snapshot.content_id();
        let is_named = snapshot.is_import() || status.content.is_some() || self.survey.cache.object(&content).is_some();
        let mut branches = Vec::from_iter(is_named.then(|| self.content(&content, snapshot)));
        let mut members = self.survey.members(snapshot).peekable();
        if members.peek().is_none() && status.content.is_none() {
            branches.extend(self.survey.selected(snapshot).map(|claim| Tree::new(self.claim(&claim.meta.id), [])));
        }
        branches.extend(members.map(|member| self.source(member)));
        Tree::new(self.line(&meta.id, facts), branches)
    }

    fn content(&self, id: &Id, snapshot: &Snapshot) -> Tree {
        let Some(content) = self.survey.cache.readable::<Content>(id) else { return Tree::new(self.line(id, []), []) };
        let facts = [
            Some(format!("policy {:?}", content.policy)),
            (!snapshot.is_bound_to(content)).then(|| format!("not bound to it, names {}", content.snapshot.id)),
        ];
        let handle = content.handle().map_or_else(|| "No handle yet".into(), |handle| format!("Handle {handle}"));
        let error = content.status.error.as_ref().filter(|_| content.meta.is_terminating());
        let error = error.map(|error| Tree::new(Tone::Bad.of("Error: ").and(error), []));
        Tree::new(self.line(id, facts), [Tree::new(format!("{handle}, driver {}", content.driver), error)])
    }

    /// Kind, name, state, and what else is known.
    fn line<const N: usize>(&self, id: &Id, facts: [Option<String>; N]) -> Line {
        let object = self.survey.cache.object(id);
        let state = match object {
            None if self.survey.sees(id.kind) => Tone::Bad.of("not found"),
            None => "hidden from you".into(),
            Some(Object::Claim(claim)) if !claim.meta.is_terminating() => match claim.phase {
                ClaimPhase::Bound { .. } => Tone::Good.of("Bound"),
                ClaimPhase::Pending => Tone::Warning.of("Pending"),
                ClaimPhase::Lost => Tone::Bad.of("Lost"),
            },
            Some(object) => render::state(State::within(object, self.survey)),
        };
        let deleted = object.map(Object::meta).and_then(|meta: &Meta| meta.deleted);
        let state = state.and(deleted.map(|at| format!(" for {}", age(at, self.cluster.now()))).unwrap_or_default());
        let line = Line::from(id.kind.name()).and(" ").and(Tone::Strong.of(&id.name)).and(": ").and(state);
        facts.into_iter().flatten().fold(line, |line, fact| line.and(", ").and(fact))
    }
}
