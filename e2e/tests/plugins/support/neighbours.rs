//! What others have in the cluster, and the oracle that runs after every test: nothing of theirs has been touched.

use std::path::PathBuf;

use e2e::api::Method;
use e2e::prelude::*;
use e2e::sandbox::manifest;

/// An object that no command has any business with, as it was.
#[derive(Clone)]
pub struct Bystander {
    pub handle: Handle,
    was: Value,
    /// Of a volume: where its bytes are, and what they are.
    data: Option<(PathBuf, String)>,
}

impl Bystander {
    pub async fn of(handle: Handle) -> Bystander {
        Bystander { was: essence(&handle.get().await), handle, data: None }
    }

    /// A PV with data and no claim, as after its `claimRef` was cleared to recover it.
    pub async fn free_volume(api: &Api, driver: &Driver, name: &str, spec: Value) -> Bystander {
        driver.add_volume(name, 1 << 30);
        let data = (driver.volume_file(name), format!("the only copy of {name}"));
        std::fs::write(&data.0, &data.1).unwrap();
        let usual = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": driver.name()}},
            "spec": {
                "csi": {"driver": driver.name(), "volumeHandle": name},
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
            },
        });
        let pv = api.create(merged(merged(manifest(kind::PV, "", name), usual), json!({"spec": spec}))).await;
        pv.until("to be free", |pv| pv["status"]["phase"] == "Available").await;
        Bystander { data: Some(data), ..Bystander::of(pv).await }
    }

    /// Its bytes are there, whatever has become of the object.
    pub fn has_its_data(&self) {
        if let Some((file, data)) = &self.data {
            assert_eq!(&std::fs::read_to_string(file).unwrap_or_default(), data, "the data of {}", self.handle.path);
        }
    }

    pub async fn is_untouched(&self) {
        self.has_its_data();
        let now = self.handle.try_get().await.unwrap().as_ref().map(essence);
        assert_eq!(now.as_ref(), Some(&self.was), "{} is not as it was", self.handle.path);
    }
}

fn essence(object: &Value) -> Value {
    let fields = ["uid", "labels", "annotations", "ownerReferences", "deletionTimestamp"];
    json!([fields.map(|field| &object["metadata"][field]), object["spec"]])
}

/// Free volumes of both policies that just miss a test's claims, and next door a PVC `data`. With a controller, also
/// snapshots of it that other tools own, under the names that tests give theirs.
pub async fn move_in(api: &Api, driver: &Driver, has_controller: bool) -> Vec<Bystander> {
    let mut all = Vec::new();
    for (policy, class, size) in
        [("Retain", driver.name(), "100Mi"), ("Delete", driver.name(), "100Mi"), ("Delete", "", "10Gi")]
    {
        let modes = [if class.is_empty() { "ReadWriteOncePod" } else { "ReadWriteOnce" }];
        let spec = json!({
            "persistentVolumeReclaimPolicy": policy,
            "storageClassName": class,
            "capacity": {"storage": size},
            "accessModes": modes,
        });
        all.push(Bystander::free_volume(api, driver, &format!("free-{:x}", fastrand::u32(..)), spec).await);
    }
    api.apply(&manifest(kind::NAMESPACE, "", "next-door")).await.unwrap();
    let next_door = Sandbox::over(api, "next-door", driver);
    let volume = next_door.volume("data").await;
    volume.write("the neighbour's");
    if has_controller {
        next_door.class_with(driver.name(), json!({})).await;
        let owner = next_door.secret("backup", json!({})).await.get().await;
        let owners =
            json!([{"apiVersion": "v1", "kind": "Secret", "name": "backup", "uid": owner.uid(), "controller": true}]);
        let labels = json!({"velero.io/backup-name": "nightly"});
        for (name, metadata) in [("nightly", json!({"labels": labels})), ("data-a", json!({"ownerReferences": owners}))]
        {
            let snapshot = next_door.snapshot_with(name, &volume, json!({"metadata": metadata})).await;
            next_door.settled(&snapshot).await;
            all.extend([Bystander::of(snapshot.content().await).await, Bystander::of(snapshot).await]);
        }
    }
    let data = Some((driver.volume_file(&volume.handle), volume.read()));
    all.push(Bystander { data, ..Bystander::of(api.object(kind::PV, "", &volume.handle)).await });
    all.push(Bystander::of(volume.pvc).await);
    all
}

/// A PVC that Flux applies.
#[derive(Clone)]
pub struct Applied {
    pub handle: Handle,
    manifest: Value,
    uid: String,
}

impl Applied {
    const MANAGER: &str = "kustomize-controller";

    pub async fn new(api: &Api, manifest: Value) -> Applied {
        let mut applied = Applied { handle: api.handle(&manifest), manifest, uid: String::new() };
        applied.uid = applied.apply(api, json!({}), "").await.unwrap().uid().into();
        applied
    }

    async fn apply(&self, api: &Api, changes: Value, query: &str) -> Result<Value, e2e::api::Error> {
        let path = format!("{}?fieldManager={}{query}", self.handle.path, Applied::MANAGER);
        api.request(Method::PATCH, &path, Some(&merged(self.manifest.clone(), changes))).await
    }

    /// As Flux syncs: it takes the fields of every manager whose name starts with `kubectl`, and then applies.
    /// That is a dry run, unless the PVC is missing.
    pub async fn sync(&self, api: &Api) -> Result<Value, e2e::api::Error> {
        let take_over = |claim: &mut Value| {
            let is_taken = |it: &Value| it.text("/manager").starts_with("kubectl") || it["manager"] == Applied::MANAGER;
            let (taken, mut others): (Vec<_>, Vec<_>) =
                claim.items("/metadata/managedFields").iter().cloned().partition(is_taken);
            let entry = json!({"manager": Applied::MANAGER, "operation": "Apply"});
            others.extend(taken.into_iter().reduce(merged).map(|all| merged(all, entry)));
            claim["metadata"]["managedFields"] = others.into();
        };
        match self.handle.try_update(take_over).await {
            Err(error) if error.code == 404 => self.apply(api, json!({}), "").await,
            Err(error) => Err(error),
            Ok(_) => self.apply(api, json!({}), "&force=true&dryRun=All").await,
        }
    }

    /// Unless the test has removed the PVC, a new size and new labels conflict with nobody, and a sync works.
    pub async fn is_still_managed(&self, api: &Api) {
        let Some(claim) = self.handle.try_get().await.unwrap().filter(|claim| !claim.is_terminating()) else { return };
        let earlier = claim.annotation("snapshot-controller/previous-claim-uids").unwrap_or_default();
        let is_half_done = claim["metadata"]["labels"]["snapshot-controller/role"].is_string();
        if (claim.uid() != self.uid && !earlier.contains(&self.uid))
            || is_half_done
            || claim["status"]["phase"] != "Bound"
        {
            return;
        }
        let keys = self.manifest["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys());
        let labels = Value::from_iter(keys.map(|key| (key.clone(), "changed")));
        let change = json!({"metadata": {"labels": labels}, "spec": {"resources": {"requests": {"storage": "99Gi"}}}});
        for outcome in [self.apply(api, change, "&dryRun=All").await, self.sync(api).await] {
            // Admission, which may not let it grow, comes after the managers. `e2e` is the test itself.
            let refusal = outcome.err().filter(|error| error.code != 403 && !error.message.contains(r#"\"e2e\""#));
            assert!(refusal.is_none(), "{} can no longer be applied: {refusal:?}", self.handle.path);
        }
    }
}
