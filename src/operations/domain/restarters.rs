//! What would start a workload again once it is scaled to zero: an operator, an autoscaler or a GitOps tool.

use anyhow::Result;
use api::keys::{annotation, label};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::core::{DynamicObject, GroupVersionKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Error, ObjectExt, if_there};
use crate::domain::application::Workload;
use crate::domain::diagnosis::Remedy;
use crate::domain::{managers, owners, workload};
use crate::support::shell::quoted;

const KEDA_PAUSED: &str = "autoscaling.keda.sh/paused";

/// The fields of Flux's and Argo CD's objects that say whether they undo a change.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SyncSpec {
    suspend: bool,
    drift_detection: DriftDetection,
    sync_policy: SyncPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DriftDetection {
    mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SyncPolicy {
    automated: Option<Automated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Automated {
    enabled: Option<bool>,
    self_heal: Option<bool>,
}

impl SyncSpec {
    fn of(object: &DynamicObject) -> SyncSpec {
        object.data.get("spec").and_then(|spec| SyncSpec::deserialize(spec).ok()).unwrap_or_default()
    }
}

/// The commands that pause them. One whose object cannot be read counts as running.
pub async fn pause_commands(cluster: &Cluster, workload: &Workload) -> Result<Vec<Remedy>> {
    let mut all = Vec::from_iter(workload::operator(&workload.metadata));
    all.extend(autoscalers(cluster, workload).await?);
    all.extend(flux(cluster, workload).await?);
    all.extend(argo(cluster, workload).await?);
    Ok(all)
}

fn patch(object: &str, namespace: &str, patch: Value) -> String {
    format!("kubectl patch {} --type=merge -p {} -n {}", quoted(object), quoted(&patch.to_string()), quoted(namespace))
}

/// Those of that name, in whichever version the server prefers. None if they cannot be read.
async fn find(
    cluster: &Cluster,
    group: &str,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Option<Vec<DynamicObject>>> {
    let read = async {
        let served = match kube::discovery::group(cluster.client(), group).await {
            Err(kube::Error::Discovery(_)) => return Err(Error::Unserved(group.into())),
            outcome => outcome.map_err(|error| cluster.error(error))?,
        };
        let version = served.preferred_version_or_latest();
        let resource = kube::core::ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        cluster.api_with::<DynamicObject>(&resource, namespace).list("").await
    };
    Ok(if_there(read.await)?.map(|all| all.into_iter().filter(|object| object.name() == name).collect()))
}

/// An autoscaler leaves a workload at zero alone, unless it scales to zero itself, as KEDA does.
async fn autoscalers(cluster: &Cluster, workload: &Workload) -> Result<Vec<Remedy>> {
    let (namespace, mut remedies) = (workload.namespace(), Vec::new());
    for scaler in if_there(cluster.api::<HorizontalPodAutoscaler>(namespace).list("").await)?.into_iter().flatten() {
        let Some(spec) = &scaler.spec else { continue };
        let target = &spec.scale_target_ref;
        if format!("{}/{}", target.kind.to_lowercase(), target.name) != workload.name.to_string() {
            continue;
        }
        if let Some(owner) = owners::controller(&scaler.metadata).filter(|owner| owner.kind == "ScaledObject") {
            let found = find(cluster, "keda.sh", "ScaledObject", namespace, &owner.name).await?;
            if found.is_none_or(|all| all.iter().any(|it| it.annotation(KEDA_PAUSED) != Some("true"))) {
                let pause = json!({"metadata": {"annotations": {KEDA_PAUSED: "true"}}});
                let command = patch(&format!("scaledobject.keda.sh/{}", owner.name), namespace, pause);
                remedies.push(Remedy::new("Pause KEDA's scaling until the rollback is done", command));
            }
        } else if spec.min_replicas == Some(0) {
            let command = patch(&format!("hpa/{}", scaler.name()), namespace, json!({"spec": {"minReplicas": 1}}));
            remedies.push(Remedy::new("Keep its autoscaler from scaling up from zero until then", command));
        }
    }
    Ok(remedies)
}

async fn flux(cluster: &Cluster, Workload { metadata, .. }: &Workload) -> Result<Vec<Remedy>> {
    let mut remedies = Vec::new();
    for (group, kind, opt_out) in [
        ("kustomize.toolkit.fluxcd.io", "Kustomization", "reconcile"),
        ("helm.toolkit.fluxcd.io", "HelmRelease", "driftDetection"),
    ] {
        let mark = |key: &str| {
            let key = format!("{group}/{key}");
            label(metadata, &key).or(annotation(metadata, &key))
        };
        let Some((namespace, name)) = mark("namespace").zip(mark("name")) else { continue };
        let undoes_changes =
            |spec: SyncSpec| !spec.suspend && (kind == "Kustomization" || spec.drift_detection.mode == "enabled");
        let found = find(cluster, group, kind, namespace, name).await?;
        if mark(opt_out) != Some("disabled") && found.is_none_or(|all| all.iter().map(SyncSpec::of).any(undoes_changes))
        {
            let object = format!("{}.{group}/{name}", kind.to_lowercase());
            let advice = format!("Suspend Flux's {kind} until the rollback is done");
            remedies.push(Remedy::new(advice, patch(&object, namespace, json!({"spec": {"suspend": true}}))));
        }
    }
    Ok(remedies)
}

async fn argo(cluster: &Cluster, Workload { metadata, .. }: &Workload) -> Result<Vec<Remedy>> {
    // Helm sets this label too.
    let is_argos = metadata.managed_fields.iter().flatten().any(|it| managers::name(it).starts_with("argocd"));
    let instance = label(metadata, "app.kubernetes.io/instance").filter(|_| is_argos);
    let tracked = annotation(metadata, "argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
    let Some(app) = tracked.or(label(metadata, "argocd.argoproj.io/instance")).or(instance) else { return Ok(vec![]) };
    let (namespace, name) = app.split_once('_').unwrap_or(("", app));
    let pause = |namespace: &str| {
        let spec = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}});
        let command = patch(&format!("application.argoproj.io/{name}"), namespace, spec);
        Remedy::new("Turn Argo CD's self-heal off until the rollback is done", command)
    };
    let heals = |app: &&DynamicObject| {
        SyncSpec::of(app)
            .sync_policy
            .automated
            .is_some_and(|it| it.self_heal == Some(true) && it.enabled != Some(false))
    };
    Ok(match find(cluster, "argoproj.io", "Application", namespace, name).await? {
        Some(apps) => apps.iter().filter(heals).map(|app| pause(app.namespace())).collect(),
        None => vec![pause(if namespace.is_empty() { "argocd" } else { namespace })],
    })
}
