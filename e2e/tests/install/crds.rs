//! The CRDs as they are shipped.

use std::path::Path;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![case(equal_upstreams_but_for_descriptions).needs(Need::Upstream), case(opt_out_of_pruning)]
}

fn shipped() -> Result<Vec<Value>> {
    let objects = kustomize("deploy/overlays/groups")?.objects()?;
    let crds: Vec<_> = of_kind(&objects, "CustomResourceDefinition").cloned().collect();
    assert_eq!(crds.len(), 6);
    Ok(crds)
}

/// A line for each leaf, so that a difference is easy to read.
fn leaves(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .filter(|(key, field)| !(*key == "description" && field.is_string()))
            .flat_map(|(key, field)| leaves(&format!("{path}/{key}"), field))
            .collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().flat_map(|(index, item)| leaves(&format!("{path}/{index}"), item)).collect()
        }
        _ => vec![format!("{path} = {value}")],
    }
}

async fn equal_upstreams_but_for_descriptions() -> Result<()> {
    for ours in shipped()? {
        let file = format!("crds/{}_{}.yaml", ours.text("/spec/group"), ours.text("/spec/names/plural"));
        let theirs = read_manifests(Path::new(&upstream("v8.6.0", &file)))?.remove(0);
        let approval = "api-approved.kubernetes.io";
        assert_eq!(ours.annotation(approval), theirs.annotation(approval));

        let [ours, theirs] =
            [ours, theirs].map(|crd| std::collections::BTreeSet::from_iter(leaves(crd.name(), &crd["spec"])));
        assert!(ours == theirs, "only ours: {:#?}\nonly upstream's: {:#?}", &ours - &theirs, &theirs - &ours);
    }
    Ok(())
}

/// The chart and the flat files are tested to equal these.
async fn opt_out_of_pruning() -> Result<()> {
    for crd in shipped()? {
        assert_eq!(crd.annotation("helm.sh/resource-policy"), Some("keep"));
        assert_eq!(crd.annotation("kustomize.toolkit.fluxcd.io/prune"), Some("disabled"));
        assert_eq!(crd.annotation("argocd.argoproj.io/sync-options"), Some("Prune=false,Delete=false"));
    }
    Ok(())
}
