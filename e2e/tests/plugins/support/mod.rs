//! Two control planes: most tests share one that has a running controller, and the rest take turns on one that has none.
//! Both are lived in: see `neighbours`.

mod database;
mod helm;
mod kubectl;
mod kubelet;
mod neighbours;

use std::cell::RefCell;
use std::ops::Deref;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

pub use database::{Database, Pods};
use e2e::api::read_manifests;
use e2e::case::name_of;
pub use e2e::prelude::*;
pub use e2e::proxy::Tunnel;
use e2e::{cluster, paths};
pub use helm::Release;
pub use kubectl::{Kubectl, Output, Running};
pub use kubelet::Kubelet;
use libtest_mimic::Arguments;
pub use neighbours::{Applied, Bystander};
use tokio::sync::{Mutex, OnceCell, Semaphore};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub type Case = e2e::case::Case<Test, Isolation, ()>;

#[derive(PartialEq)]
pub enum Isolation {
    Shared,
    Alone,
}

/// A test in a namespace of its own, with the controller running.
pub fn shared<F: Fn(Test) -> R + Send + Sync + 'static, R: Future<Output = ()> + 'static>(body: F) -> Case {
    Case::new(name_of(&body), Isolation::Shared, body)
}

/// A test on an emptied cluster, with no controller.
pub fn alone<F: Fn(Test) -> R + Send + Sync + 'static, R: Future<Output = ()> + 'static>(body: F) -> Case {
    Case::new(name_of(&body), Isolation::Alone, body)
}

pub struct Stage {
    pub longhorn: Driver,
    driver: Driver,
    provisioner: Mutex<Provisioner>,
    controller: OnceCell<(Deployment, Vec<Bystander>)>,
    pub cluster: Cluster,
}

pub struct Test {
    pub stage: Arc<Stage>,
    /// In the test's namespace.
    pub admin: Kubectl,
    sandbox: Sandbox,
    oracle: Rc<Oracle>,
}

/// What is checked after the test, whatever it was about.
#[derive(Default)]
struct Oracle {
    bystanders: RefCell<Vec<Bystander>>,
    applied: RefCell<Vec<Applied>>,
}

/// The tests that wait for one stage. The first starts it.
struct Queue {
    name: &'static str,
    places: Semaphore,
    stage: OnceCell<Result<Arc<Stage>, String>>,
}

pub fn run(cases: Vec<Case>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(cases.len());
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let queue = |name, places| Arc::new(Queue { name, places: Semaphore::new(places), stage: OnceCell::new() });
    let (shared, alone) = (queue("plugins", 6), queue("plugins::alone", 1));
    let trial = |(index, case): (usize, Case)| {
        let queue = if case.setup == Isolation::Alone { &alone } else { &shared }.clone();
        case.trial(&runtime, async move |case| {
            let _place = queue.places.acquire().await?;
            let start = async || Stage::start(queue.name).await.map(Arc::new).map_err(|error| format!("{error:#}"));
            let stage = queue.stage.get_or_init(start).await.clone().map_err(anyhow::Error::msg)?;
            stage.play(case, &format!("t{index}")).await
        })
    };
    libtest_mimic::run(&arguments, cases.into_iter().enumerate().map(trial).collect()).exit_code()
}

impl Stage {
    async fn start(name: &str) -> anyhow::Result<Stage> {
        let product = paths::product()?;
        let cluster = Cluster::start(name, cluster::Options { runs_workloads: true, ..Default::default() }).await?;
        std::fs::create_dir(cluster.file("bin"))?;
        for (name, binary) in [
            ("kubectl-volumesnapshot", "kubectl-volumesnapshot"),
            ("kubectl_complete-volumesnapshot", "kubectl-volumesnapshot"),
            ("kubectl-create-volumesnapshot", "kubectl-create-volumesnapshot"),
        ] {
            std::os::unix::fs::symlink(product.join(binary), cluster.file("bin").join(name))?;
        }
        std::os::unix::fs::symlink(e2e::tools::kubectl()?, cluster.file("bin/kubectl"))?;
        for role in read_manifests(&paths::repository().join("deploy/controller/user-roles.yaml"))? {
            cluster.api.apply(&role).await?;
        }
        let driver = Driver::start(&cluster, Driver::NAME, Profile::Full)?;
        let longhorn = Driver::start(&cluster, Driver::LONGHORN, Profile::Longhorn)?;
        let provisioner = Provisioner::start(&cluster.api, &[&driver, &longhorn]).await?.into();
        Ok(Stage { cluster, driver, longhorn, provisioner, controller: OnceCell::new() })
    }

    async fn play(self: Arc<Self>, case: Case, namespace: &str) -> anyhow::Result<()> {
        let api = &self.cluster.api;
        let bystanders = if case.setup == Isolation::Alone {
            self.cluster.wipe().await?;
            *self.provisioner.lock().await =
                Provisioner::start(&self.cluster.api, &[&self.driver, &self.longhorn]).await?;
            neighbours::move_in(api, &self.driver, false).await
        } else {
            let start = async || anyhow::Ok((self.deploy().await?, neighbours::move_in(api, &self.driver, true).await));
            self.controller.get_or_try_init(start).await?.1.clone()
        };
        let oracle = Rc::new(Oracle { bystanders: bystanders.into(), ..Oracle::default() });
        let sandbox = Sandbox::new(&self.cluster.api, namespace, &self.driver).await;
        let admin = Kubectl::new(&self.cluster, &self.cluster.admin_kubeconfig(), namespace);
        case.play(Test { stage: self.clone(), admin, sandbox, oracle: oracle.clone() }).await;
        for bystander in oracle.bystanders.take() {
            bystander.is_untouched().await;
        }
        for applied in oracle.applied.take() {
            applied.is_still_managed(api).await;
        }
        Ok(())
    }

    /// It stops when dropped.
    pub async fn deploy(&self) -> anyhow::Result<Deployment> {
        Deployment::builder(&self.cluster, Mode::Direct, &[&self.driver, &self.longhorn]).groups(true).start().await
    }
}

impl Test {
    /// A PVC that Flux applies, and must still be able to when the test ends.
    pub async fn applied(&self, name: &str, changes: Value) -> Applied {
        let applied = Applied::new(&self.api, self.claim_manifest(name, changes)).await;
        let mut all = self.oracle.applied.borrow_mut();
        all.retain(|other| other.handle.name != name);
        all.push(applied.clone());
        applied
    }

    pub async fn volume(&self, name: &str) -> Volume {
        self.volume_with(name, json!({})).await
    }

    pub async fn volume_with(&self, name: &str, changes: Value) -> Volume {
        self.bound(&self.applied(name, changes).await.handle).await
    }

    /// Has Helm install the PVC `name`.
    pub async fn release(&self, name: &str, class: &str) -> Release<'_> {
        let release = Release::new(&self.stage.cluster, self.object(kind::PVC, name), class);
        release.deploy(1).await;
        release
    }

    /// It must be as it is now when the test ends.
    pub fn watch(&self, bystander: Bystander) {
        self.oracle.bystanders.borrow_mut().push(bystander);
    }

    /// Somebody's PV that fits the claims of `class`, which must be the test's own.
    pub async fn free_volume(&self, class: &str, policy: &str) -> Bystander {
        let volume = self.unwatched_volume(class, policy).await;
        self.watch(volume.clone());
        volume
    }

    /// The same, for a test that goes on to change it.
    pub async fn unwatched_volume(&self, class: &str, policy: &str) -> Bystander {
        let spec = json!({"storageClassName": class, "persistentVolumeReclaimPolicy": policy});
        Bystander::free_volume(&self.api, &self.driver, &self.global(&format!("free-{:x}", fastrand::u32(..))), spec)
            .await
    }

    pub async fn storage_class(&self, name: &str, changes: Value) -> String {
        self.create_global(kind::STORAGE_CLASS, name, merged(json!({"provisioner": self.driver.name()}), changes))
            .await
            .name
    }

    /// As upstream's controller lets a snapshot go that a bound scratch claim names. Ours would wait.
    pub async fn remove_at_once(&self, snapshot: &str) {
        let snapshot = self.object(kind::SNAPSHOT, snapshot);
        snapshot.delete().await;
        // Fails if it is gone already.
        let _ = snapshot.try_update(|snapshot| snapshot["metadata"]["finalizers"] = Value::Null).await;
        snapshot.gone().await;
    }

    /// Without it, no pod starts.
    pub fn kubelet(&self) -> Kubelet {
        Kubelet::start(self)
    }

    /// Someone with the built-in role `edit` in the test's namespace, and nothing else.
    pub async fn user(&self) -> Kubectl {
        self.account("user", "RoleBinding", "edit", "create volumesnapshots").await
    }

    /// A service account, whose requests the audit log records. Waits until it `can` do that.
    pub async fn account(&self, name: &str, binding: &'static str, role: &str, can: &str) -> Kubectl {
        self.create(kind::SERVICE_ACCOUNT, name, json!({})).await;
        let fields = json!({
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": name}],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        });
        match binding {
            "RoleBinding" => self.create(Kind::new(RBAC, binding), name, fields).await,
            _ => self.create_global(Kind::new(RBAC, binding), name, fields).await,
        };
        let cluster = &self.stage.cluster;
        let kubeconfig = cluster.kubeconfig_of(&self.namespace, name, &cluster.url()).await.unwrap();
        let account = Kubectl::new(cluster, &kubeconfig, &self.namespace);
        eventually(can, async || account.run(&format!("auth can-i {can}")).await.success()).await;
        account
    }

    pub async fn ready_snapshot(&self, name: &str, volume: &Volume) -> Handle {
        let snapshot = self.snapshot(name, volume).await;
        snapshot.ready().await;
        snapshot
    }

    /// A ready group `g` of the PVCs `a` and `b`, with the label `backup=nightly`.
    pub async fn ready_group(&self, by: &Kubectl) -> Handle {
        for name in ["a", "b"] {
            self.volume_with(name, json!({"metadata": {"labels": {"app": "db", "part": name}}})).await;
        }
        let class = self.group_class_with("groups", json!({})).await.name;
        let line = format!("volumesnapshot create-group g -l app=db --class {class} --labels backup=nightly --wait");
        by.run(&line)
            .await
            .prints(&["volumegroupsnapshot.groupsnapshot.storage.k8s.io/g created\n", "/g ready"])
            .notes("a, b");
        self.object(kind::GROUP, "g")
    }
}

impl Deref for Test {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
