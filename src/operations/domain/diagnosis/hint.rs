//! The cause behind a wait, where the controller cannot see it: its role shows it neither drivers nor namespaces.

use serde_json::json;

use super::remedy::Remedy;
use super::verdict::Verdict;
use crate::cluster::NamespaceState;
use crate::domain::survey::Survey;
use crate::support::shell::{kubectl, patch};
use snapshot_core::api::{Class, Content, Id, Kind, Snapshot};
use snapshot_core::plan::{Cause, Reason};

pub struct Hint {
    pub text: String,
    /// Best first.
    pub remedies: Vec<Remedy>,
}

impl Verdict {
    /// There is none unless the survey was investigated.
    pub fn hint(&self, id: &Id, survey: &Survey) -> Option<Hint> {
        let (Verdict::Waiting(reason), Some(snapshot)) = (self, survey.cache.readable::<Snapshot>(id)) else {
            return None;
        };
        let Reason::Failed(fault) = reason else { return Hint::for_content(survey.content_of(snapshot)?, survey) };
        match &fault.cause {
            Cause::WrongDriver { class, driver, .. } => Hint::unknown_driver(class, driver, survey),
            // The default class may be there, with a slip in its driver.
            Cause::NoDefaultClass { driver } => {
                let mut classes = survey.cache.all::<Class>(Kind::Class(fault.family).everywhere());
                let is_meant = |class: &&Class| {
                    survey.drivers.unknown(&class.driver).is_some_and(|unknown| unknown.nearest() == Some(driver))
                };
                let class = classes.find(|class| class.is_default && is_meant(class))?;
                Hint::unknown_driver(&class.meta.id, &class.driver, survey)
            }
            _ => None,
        }
    }

    pub fn message_with(&self, hint: Option<&Hint>) -> String {
        match hint {
            Some(hint) => format!("{}. {}", self.message().trim_end_matches('.'), hint.text),
            None => self.message(),
        }
    }
}

impl Hint {
    pub fn for_content(content: &Content, survey: &Survey) -> Option<Hint> {
        match content.status.error {
            Some(_) if content.profile().has_given_up(content) && !content.is_leaving() => Some(Hint {
                text: "The driver does not try again after this, and only repeats the error".into(),
                remedies: vec![Remedy::new(
                    "Mend what the error names, and take a new snapshot. This one holds no data, so delete it",
                    kubectl("delete", &content.snapshot.id),
                )],
            }),
            Some(_) => Hint::secret_out_of_reach(content, survey),
            None if content.status.handle.is_none() => Hint::unknown_driver(&content.meta.id, &content.driver, survey),
            None => None,
        }
    }

    /// `id` is the class or content that names the driver.
    pub fn unknown_driver(id: &Id, driver: &str, survey: &Survey) -> Option<Hint> {
        let unknown = survey.drivers.unknown(driver)?;
        let change = |driver: &str| match id.kind {
            Kind::Class(_) => json!({"driver": driver}),
            _ => json!({"spec": {"driver": driver}}),
        };
        let remedy = match unknown.nearest() {
            // A group class's driver is immutable.
            Some(nearest) if id.kind == Kind::Class(snapshot_core::api::Family::Group) => Remedy::new(
                format!("Delete it, and create it again with driver {nearest}"),
                kubectl("get", id) + " -o yaml",
            ),
            Some(nearest) => Remedy::new(format!("If {nearest} is meant"), patch(id, change(nearest))),
            None => Remedy::new("Install that driver, or name one of these", "kubectl get csidrivers,storageclasses"),
        };
        Some(Hint { text: format!("{id} names its driver, but {unknown}"), remedies: vec![remedy] })
    }

    fn secret_out_of_reach(content: &Content, survey: &Survey) -> Option<Hint> {
        let (id, error) = (&content.meta.id, content.status.error.as_ref()?);
        // Upstream's sidecar does not always name the Secret.
        let secret = content.secret.as_ref().filter(|_| error.contains("secret") || error.contains("credentials"))?;
        let state = match survey.namespaces.get(&secret.namespace)? {
            NamespaceState::Active => return None,
            NamespaceState::Terminating => "is terminating",
            NamespaceState::Gone => "is gone",
        };
        let text = format!("The namespace of its Secret {secret} {state}, so the Secret cannot be created there");
        let key = id.kind.family().names().secret_namespace;
        let advice = format!(
            "Create the Secret {} in another namespace; then name that here, and leave out --dry-run",
            secret.name
        );
        let redirect =
            Remedy::new(advice, format!("{} {key}=default --dry-run=server", kubectl("annotate --overwrite", id)));
        let retain = content.meta.is_terminating().then(|| Remedy::retain("Or leave the snapshot on the backend", id));
        Some(Hint { text, remedies: [redirect].into_iter().chain(retain).collect() })
    }
}
