//! How a snapshot of some class shows that it has been cut.

use std::collections::BTreeMap;

use api::keys::annotation;
use connection::ApiError;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use snapshot_core::drivers::{self, CutSignal};

/// None if the caller may not list them.
pub struct Classes(Option<Vec<Class>>);

/// Of either family.
#[derive(Deserialize)]
struct Class {
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    is_default: bool,
    driver: String,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

impl Classes {
    pub async fn read(client: &Client, snapshots: &ApiResource) -> Result<Classes, ApiError> {
        let kind = GroupVersionKind::gvk(&snapshots.group, &snapshots.version, &format!("{}Class", snapshots.kind));
        let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        let all = match api.list(&ListParams::default()).await.map_err(ApiError::from) {
            Err(ApiError::Forbidden(_)) => return Ok(Classes(None)),
            all => all?,
        };
        let read = |object: &DynamicObject| {
            let is_default =
                object.annotations().iter().any(|(key, value)| key.ends_with("/is-default-class") && value == "true");
            Some(Class { name: object.name_any(), is_default, ..Class::deserialize(&object.data).ok()? })
        };
        Ok(Classes(Some(all.iter().filter_map(read).collect())))
    }

    /// Where several classes may apply, the latest of their signals.
    pub fn signal(&self, name: Option<&str>, claims: &[PersistentVolumeClaim]) -> Result<CutSignal, String> {
        let driver = claims.iter().find_map(|claim| provisioner(&claim.metadata));
        let signal = match &self.0 {
            None => driver.map_or(CutSignal::Readiness, |driver| drivers::profile(driver).cut_signal(None)),
            Some(all) => {
                let is_default = |class: &Class| class.is_default && driver.is_none_or(|driver| driver == class.driver);
                let fitting =
                    all.iter().filter(|class| name.map_or_else(|| is_default(class), |name| name == class.name));
                let signals = fitting.map(|class| drivers::profile(&class.driver).cut_signal(Some(&class.parameters)));
                let missing = || {
                    name.map_or("its driver has no default class".into(), |name| format!("class {name} does not exist"))
                };
                signals.max().ok_or_else(missing)?
            }
        };
        match signal {
            CutSignal::Never if self.0.is_none() => {
                Err("how this driver shows a cut depends on the class, and listing classes is not allowed".into())
            }
            CutSignal::Never => {
                Err("the driver does not show when it cuts a snapshot of this class; use another class".into())
            }
            signal => Ok(signal),
        }
    }
}

fn provisioner(claim: &ObjectMeta) -> Option<&str> {
    // Of a volume that was made for a built-in plugin, the first names the driver that has it now.
    let keys = ["pv.kubernetes.io/migrated-to", "volume.kubernetes.io/storage-provisioner"];
    keys.into_iter().find_map(|key| annotation(claim, key))
}
