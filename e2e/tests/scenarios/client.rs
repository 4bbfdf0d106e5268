//! Our `kube::Client`, beside the one that kube builds itself.
//!
//! Each part that we keep has a case here that kube's own fails. Once kube passes it, that part can go.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use connection::{ApiError, Doubt, Observer, Options, Timeouts, optional};
use e2e::command::Run;
use e2e::proxy::{self, Fault, Protocols, Proxy, Verb};
use e2e::tools;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{PostParams, WatchParams};
use kube::runtime::watcher;

use crate::classes::naming_secret;
use crate::runner::*;

const ONCE: &[Mode] = &[Mode::Direct];
/// It is no base64, so a Secret that has it cannot be decoded.
const SECRET: &str = "hush-hush!";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(a_write_that_gets_a_503_is_sent_once).only(ONCE),
        shared(a_read_that_gets_a_503_is_sent_again_if_kubectls_is).only(ONCE),
        shared(a_404_that_names_no_object_is_not_gone).only(ONCE),
        shared(an_error_does_not_quote_the_reply).only(ONCE),
        shared(a_cut_watch_is_an_error).only(ONCE),
        shared(a_refused_token_is_read_again).only(ONCE),
        shared(a_silent_connection_is_left).only(ONCE),
        shared(the_servers_warnings_are_those_that_kubectl_shows).only(ONCE),
        exclusive(an_undecodable_secret_reaches_no_log).only(ONCE),
        exclusive(a_cut_watch_lists_again).only(ONCE),
    ]
}

/// The client that kube makes of a kubeconfig, whatever proxy this machine has.
pub async fn kubes_own(kubeconfig: &Path) -> Result<kube::Client> {
    let mut config = kube::Config::try_from(kube::config::Kubeconfig::read_from(kubeconfig)?)?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// The administrator's two clients for the Secrets of the namespace, behind a fault proxy.
struct Clients {
    proxy: Proxy,
    kubeconfig: PathBuf,
    token_file: PathBuf,
    ours: kube::Api<Secret>,
    kubes: kube::Api<Secret>,
    warnings: Arc<Warnings>,
}

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn warn(&self, text: &str) {
        self.0.lock().unwrap().push(text.into());
    }
}

impl Clients {
    async fn new(t: &Test, protocols: Protocols) -> Result<Clients> {
        t.secret("key", json!({"key": "value"})).await;
        let proxy = Proxy::start_with(&t.cluster, proxy::Options { protocols, ..Default::default() }).await?;
        let [kubeconfig, token_file] = ["kubeconfig", "token"].map(|name| t.cluster.file(&t.global(name)));
        let mut file: Value = serde_json::from_slice(&std::fs::read(t.cluster.admin_kubeconfig())?)?;
        std::fs::write(&token_file, file.text("/users/0/user/token"))?;
        file["clusters"][0]["cluster"]["server"] = json!(proxy.url);
        file["users"][0]["user"] = json!({"tokenFile": token_file});
        std::fs::write(&kubeconfig, file.to_string())?;

        let (config, warnings) = (connection::config("test", Some(&kubeconfig)).await?, Arc::new(Warnings::default()));
        let timeouts = Timeouts::all(e2e::wait::patience());
        let ours = connection::client(&config, Options { timeouts, observer: warnings.clone(), ..Options::default() });
        let [ours, kubes] =
            [ours, kubes_own(&kubeconfig).await?].map(|client| kube::Api::namespaced(client, &t.namespace));
        Ok(Clients { proxy, kubeconfig, token_file, ours, kubes, warnings })
    }

    fn sent(&self, verb: Verb) -> usize {
        self.proxy.requests().iter().filter(|request| request.is(verb, kind::SECRET)).count()
    }

    fn kubectl(&self, args: &[&str]) -> Result<Command> {
        let mut kubectl = Command::new(tools::kubectl()?);
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig).args(args);
        Ok(kubectl)
    }
}

fn secret(metadata: Value) -> Secret {
    serde_json::from_value(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).unwrap()
}

async fn a_write_that_gets_a_503_is_sent_once(t: Test) -> Result<()> {
    let (clients, post) = (Clients::new(&t, Protocols::Http2).await?, PostParams::default());
    for (fault, name) in [(Fault::FailReply(503), "landed"), (Fault::Unavailable(0), "asked-for-again")] {
        let (earlier, _) = (clients.sent(Verb::Create), clients.proxy.once(Verb::Create, kind::SECRET, fault));
        let error = ApiError::from(clients.ours.create(&post, &secret(json!({"name": name}))).await.unwrap_err());
        assert!(matches!(error, ApiError::InDoubt(Doubt::ServerError(_))), "{error:?}");
        assert_eq!(clients.sent(Verb::Create) - earlier, 1);
    }

    clients.proxy.once(Verb::Create, kind::SECRET, Fault::FailReply(503));
    let error = ApiError::from(clients.kubes.create(&post, &secret(json!({"name": "twice"}))).await.unwrap_err());
    assert!(matches!(error, ApiError::Exists(_)), "kube's own runs into its own success: {error:?}");
    Ok(())
}

async fn a_read_that_gets_a_503_is_sent_again_if_kubectls_is(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http2).await?;
    let path = format!("--raw={}/key", kind::SECRET.path(&t.namespace));
    for (fault, succeeds) in [(Fault::Refuse(503), false), (Fault::Unavailable(1), true)] {
        clients.proxy.once(Verb::Get, kind::SECRET, fault);
        assert_eq!(clients.kubectl(&["get", &path])?.succeeds().is_ok(), succeeds, "kubectl, after {fault:?}");
        clients.proxy.once(Verb::Get, kind::SECRET, fault);
        assert_eq!(clients.ours.get("key").await.is_ok(), succeeds, "after {fault:?}");
    }
    let [.., refused, again] = &clients.proxy.requests()[..] else { panic!("too few requests") };
    assert!(again.received - refused.received >= Duration::from_secs(1));
    Ok(())
}

async fn a_404_that_names_no_object_is_not_gone(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http2).await?;
    assert_eq!(optional(clients.ours.get("absent").await), Ok(None));

    clients.proxy.rule(|_| Some(Fault::Deny(404)));
    assert!(matches!(optional(clients.ours.get("key").await), Err(ApiError::Unserved(_))));
    #[expect(clippy::disallowed_methods, reason = "this shows why")]
    let kubes = clients.kubes.get_opt("key").await?;
    assert_eq!(kubes, None);
    Ok(())
}

async fn an_error_does_not_quote_the_reply(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http2).await?;
    clients.proxy.rule(|_| Some(Fault::Garble(|secret| secret["data"] = SECRET.into())));
    let kubes = clients.ours.get("key").await.unwrap_err();
    assert!(kubes.to_string().contains(SECRET), "{kubes}");
    let ours = ApiError::from(kubes);
    assert!(matches!(&ours, ApiError::InDoubt(Doubt::Undecodable(why)) if !why.contains(SECRET)), "{ours:?}");
    Ok(())
}

async fn a_cut_watch_is_an_error(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http1).await?;
    let last_words = async |api: &kube::Api<Secret>, name: &str| {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let made = t.secret(name, json!({})).await.get().await;
        let mut events = api.watch(&params, made.text("/metadata/resourceVersion")).await.unwrap().boxed();
        let cut = clients.proxy.once(Verb::Event, kind::SECRET, Fault::Drop);
        api.delete(name, &Default::default()).await.unwrap();
        cut.hit(1).await;
        events.next().await.map(|event| event.map(drop).map_err(ApiError::from))
    };
    let ours = last_words(&clients.ours, "ours").await;
    assert!(matches!(ours, Some(Err(ApiError::InDoubt(_)))), "{ours:?}");
    assert_eq!(last_words(&clients.kubes, "kubes").await, None);

    // Nor does kube's watcher list again after a cut, as the controller's must.
    let mut events = watcher(clients.ours.clone(), watcher::Config::default()).boxed();
    while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
    let cut = clients.proxy.once(Verb::Event, kind::SECRET, Fault::Drop);
    t.secret("later", json!({})).await;
    while !matches!(events.next().await, Some(Ok(watcher::Event::Apply(_) | watcher::Event::InitDone))) {}
    assert_eq!((cut.hits(), clients.sent(Verb::List)), (1, 1));
    Ok(())
}

async fn a_refused_token_is_read_again(t: Test) -> Result<()> {
    let (clients, account) = (Clients::new(&t, Protocols::Http2).await?, Account::Direct);
    clients.kubes.get("key").await?;
    clients.proxy.revoke(&std::fs::read_to_string(&clients.token_file)?);
    std::fs::write(&clients.token_file, t.cluster.token(account.namespace(), account.name()).await?)?;

    let kubes = clients.kubes.clone().into_client().apiserver_version().await.map_err(ApiError::from);
    assert!(matches!(kubes, Err(ApiError::Unauthorized(_))), "{kubes:?}");
    clients.ours.into_client().apiserver_version().await?;
    Ok(())
}

async fn a_silent_connection_is_left(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http2).await?;
    let silence = || clients.proxy.once(Verb::Get, kind::SECRET, Fault::Silence);
    clients.ours.get("key").await?;
    let first = silence();
    let ours = async {
        first.hit(1).await;
        let second = silence();
        (clients.ours.get("key").await, second.hits())
    };
    tokio::select! {
        kubes = clients.kubes.get("key") => panic!("kube's own has noticed: {kubes:?}"),
        (ours, silenced) = ours => assert_eq!((ours?.metadata.name.as_deref(), silenced), (Some("key"), 1)),
    }
    Ok(())
}

async fn the_servers_warnings_are_those_that_kubectl_shows(t: Test) -> Result<()> {
    let clients = Clients::new(&t, Protocols::Http2).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": "key", "uid": "a \"quoted\", one"});
    let odd = secret(json!({"name": "odd", "namespace": t.namespace, "ownerReferences": [owner, owner]}));
    let file = t.cluster.file(&t.global("odd.json"));
    std::fs::write(&file, serde_json::to_vec(&odd)?)?;
    let said = clients.kubectl(&["create", "--dry-run=server", "--validate=false", "-f"])?.arg(file).output()?.stderr;
    let said = String::from_utf8(said)?;
    let kubectls = Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("Warning: ")));
    assert!(kubectls.iter().any(|text| text.contains("quoted")), "{said}");

    for _ in 0..2 {
        clients.ours.create(&PostParams { dry_run: true, field_manager: None }, &odd).await?;
    }
    assert_eq!(*clients.warnings.0.lock().unwrap(), kubectls);
    Ok(())
}

async fn an_undecodable_secret_reaches_no_log(t: Test) -> Result<()> {
    let (proxy, system) = crate::faults::proxied(&t, t.deploy().flags(&["--v=9"])).await?;
    t.secret("key", json!({"key": "value"})).await;
    let class = t.class_with("secret", naming_secret("snapshotter", &t.namespace, "key")).await;
    // An event is the reply that kube itself decodes.
    let garbled = [kind::SECRET, kind::EVENT].map(|kind| {
        let garble = Fault::Garble(|reply| (reply["data"], reply["count"]) = (json!({"key": SECRET}), json!(SECRET)));
        proxy.rule(move |request| request.is_about(kind).then_some(garble))
    });

    let snapshot = t.snapshot_in("first", &*t.volume("data").await, &class).await;
    let failed = snapshot.failed("is no secret").await;
    until("the log to tell of the event", || system.controller().log().contains("cannot record an event")).await;

    assert!(garbled.iter().all(|rule| rule.hits() > 0));
    let said = format!("{}{failed}{:?}", system.controller().log(), t.list(kind::EVENT).await);
    assert!(!said.contains(SECRET), "{said}");
    Ok(())
}

async fn a_cut_watch_lists_again(t: Test) -> Result<()> {
    let options = proxy::Options { protocols: Protocols::Http1, ..Default::default() };
    let proxy = Proxy::start_with(&t.cluster, options).await?;
    let _system = t.deploy().url(&proxy.url).start().await?;
    t.snapshot("first", &*t.volume("first").await).await.ready().await;
    // A probe asks only for the kind that was cut, and claims are read for no other reason here.
    let lists = || proxy.requests().iter().filter(|request| request.is(Verb::List, kind::PVC)).count();
    let (volume, earlier) = (t.volume("second").await, lists());

    proxy.once(Verb::Event, kind::SNAPSHOT, Fault::Drop);
    t.snapshot("second", &volume).await.ready().await;
    until("everything to be listed again", || lists() > earlier).await;
    Ok(())
}
