//! The kubeconfigs, each with what it needs around it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::process::free_port;
use e2e::proxy::{self, Protocols, Proxy, Tunnel};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, SanType, date_time_ymd};
use x509_cert::Version;

use super::certificates::{self, Pair, wrapped};
use crate::runner::*;

/// It stands where a secret would, so no program may print it.
pub const SECRET: &str = "hush-hush";

pub struct Table<'a> {
    pub rows: Vec<Row>,
    test: &'a Test,
    token: String,
    fronts: Vec<Proxy>,
    tunnels: Vec<Tunnel>,
}

pub struct Row {
    pub name: &'static str,
    /// It holds the file `kubeconfig`.
    pub folder: PathBuf,
    pub env: Vec<(&'static str, String)>,
    pub flags: Vec<String>,
    /// What our error must name, if kubectl does not connect.
    pub refusal: Option<&'static str>,
    /// We refuse it although kubectl connects, as docs/connection.md says.
    pub is_beyond_us: bool,
    /// What kube's own client does. Where it fails is why we do that part ourselves.
    pub kube_connects: Option<bool>,
}

impl Row {
    fn refused(&mut self, cause: &'static str) {
        self.refusal = Some(cause);
    }

    fn beyond_kube(&mut self) {
        self.kube_connects = Some(false);
    }

    fn env(&mut self, name: &'static str, value: &str) -> &mut Row {
        self.env.push((name, value.into()));
        self
    }

    fn flags(&mut self, flags: &[&str]) -> &mut Row {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Each file can be run, for the sake of exec plugins.
    fn file(&mut self, name: &str, content: impl AsRef<[u8]>) -> &mut Row {
        fs::write(self.folder.join(name), content).unwrap();
        fs::set_permissions(self.folder.join(name), fs::Permissions::from_mode(0o700)).unwrap();
        self
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Value)) -> &mut Row {
        let mut config = serde_json::from_slice(&fs::read(self.folder.join("kubeconfig")).unwrap()).unwrap();
        edit(&mut config);
        self.file("kubeconfig", config.to_string())
    }

    fn cluster(&mut self, changes: Value) -> &mut Row {
        self.edit(|config| config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), changes))
    }

    fn user(&mut self, user: Value) -> &mut Row {
        self.edit(|config| config["users"][0]["user"] = user)
    }

    fn authority(&mut self, pem: &str) -> &mut Row {
        self.cluster(json!({"certificate-authority": null, "certificate-authority-data": base64(pem)}))
    }

    /// An exec plugin that notes each run in the file `logins`.
    fn plugin(&mut self, status: Value) -> &mut Row {
        const VERSION: &str = "client.authentication.k8s.io/v1";
        let output = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}).to_string();
        let env = [json!({"name": "OUTPUT", "value": output})];
        let exec = json!({
            "apiVersion": VERSION, "command": "./login", "env": env, "interactiveMode": "IfAvailable",
            "provideClusterInfo": true,
        });
        let script = r#"#!/bin/sh
            echo >> "$HOME/logins"
            case "$KUBERNETES_EXEC_INFO" in *'"server":"https://'*) printf %s "$OUTPUT";; *) exit 1;; esac"#;
        self.file("login", script).user(json!({"exec": exec}))
    }
}

impl<'a> Table<'a> {
    pub async fn new(test: &'a Test) -> Result<Table<'a>> {
        let config: Value = serde_json::from_slice(&fs::read(test.cluster.admin_kubeconfig())?)?;
        let token = config.text("/users/0/user/token").into();
        let mut table = Table { rows: Vec::new(), test, token, fronts: Vec::new(), tunnels: Vec::new() };
        table.files()?;
        table.users()?;
        table.servers().await?;
        table.proxies().await;
        table.flags()?;
        Ok(table)
    }

    /// With the administrator's kubeconfig.
    fn row(&mut self, name: &'static str) -> &mut Row {
        let folder = self.test.cluster.file(&self.test.global(&self.rows.len().to_string()));
        fs::create_dir(&folder).unwrap();
        fs::copy(self.test.cluster.admin_kubeconfig(), folder.join("kubeconfig")).unwrap();
        self.rows.push_mut(Row {
            name,
            folder,
            env: Vec::new(),
            flags: Vec::new(),
            refusal: None,
            is_beyond_us: false,
            kube_connects: None,
        })
    }

    fn authority(&self) -> Result<String> {
        Ok(fs::read_to_string(self.test.cluster.file("ca.crt"))?)
    }

    fn files(&mut self) -> Result<()> {
        let (url, token, authority) = (self.test.cluster.url(), self.token.clone(), self.authority()?);
        let data = wrapped(&base64(&authority)).replace('\n', "\n      ");
        let yaml = format!(
            "current-context: a\nclusters:\n- name: a\n  cluster:\n    server: {url}/\n    \
             certificate-authority-data: |\n      {data}\nusers:\n- name: a\n  user:\n    token: \"{token}\"\n\
             contexts:\n- name: a\n  context: {{cluster: a, user: a}}\n"
        );
        let utf16 = Vec::from_iter(format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes));
        self.row("plain").kube_connects = Some(true);
        self.row("base64 wrapped over lines").file("kubeconfig", &yaml).beyond_kube();
        self.row("saved by Notepad").file("kubeconfig", format!("\u{feff}{}", yaml.replace('\n', "\r\n")));
        self.row("saved by PowerShell").file("kubeconfig", utf16);
        let unwrapped = yaml.replace(&data, &base64(&authority)).replace('|', "|-");
        self.row("a key given twice").file("kubeconfig", format!("current-context: b\n{unwrapped}")).beyond_kube();
        let aliases = String::from_iter((0..300).map(|n| format!("- {{name: c{n}, context: *same}}\n")));
        let aliases = unwrapped.replace("context: {", "context: &same {") + &aliases;
        self.row("300 aliases").file("kubeconfig", aliases).beyond_kube();
        self.row("a token in the user's place").user(json!(SECRET)).refused("users[0].user");
        self.row("a second document").file("kubeconfig", format!("---\n{yaml}---\ncurrent-context: b\n"));
        self.row("broken YAML")
            .file("kubeconfig", format!("users:\n- user:\n    token: {SECRET}\n   a: ["))
            .refused("line");
        self.row("unused entries that lack parts")
            .edit(|config| {
                config["contexts"].as_array_mut().unwrap().push(json!({"name": "old", "context": {"namespace": "a"}}));
                config["clusters"].as_array_mut().unwrap().push(json!({"name": "old", "cluster": null}));
                config["users"].as_array_mut().unwrap().push(json!({"name": "old", "user": {"tokenFile": "gone"}}));
                let old = json!({"auth-provider": {"name": "oidc", "config": null}, "exec": {"interactiveMode": ""}});
                config["users"].as_array_mut().unwrap().push(json!({"name": "older", "user": old}));
            })
            .beyond_kube();
        let empty = json!({"certificate-authority-data": "", "proxy-url": "", "tls-server-name": ""});
        self.row("empty fields")
            .cluster(empty)
            .user(json!({"token": token, "username": "", "client-key": "", "as": ""}))
            .beyond_kube();
        self.row("a relative path").file("ca", &authority).cluster(json!({"certificate-authority": "ca"}));
        self.row("a context that is gone")
            .edit(|config| config["current-context"] = "old".into())
            .refused("no context");
        let row = self.row("a list with a missing file and an empty one");
        let list = ["gone", "empty", "kubeconfig"].map(|name| row.folder.join(name).display().to_string());
        row.file("empty", "current-context: ''\nclusters: null\n").env("KUBECONFIG", &list.join(":"));
        Ok(())
    }

    fn users(&mut self) -> Result<()> {
        let (token, cluster) = (self.token.clone(), &self.test.cluster);
        let (v1, v3) =
            (certificates::administrator(cluster, Version::V1)?, certificates::administrator(cluster, Version::V3)?);
        let inline = |certificate: &Pair, key: &Pair| json!({"client-certificate-data": base64(&certificate.certificate), "client-key-data": base64(&key.key)});
        self.row("a wrong token").user(json!({"token": SECRET})).refused("credentials");
        let both = json!({"token": SECRET, "tokenFile": "token"});
        self.row("a stale token beside a good file").file("token", format!("{token}\n")).user(both);
        self.row("a good token beside a missing file").user(json!({"token": token, "tokenFile": "gone"}));
        self.row("a missing token file").user(json!({"tokenFile": "gone"})).refused("tokenFile");
        self.row("a client certificate of version 1").user(inline(&v1, &v1)).beyond_kube();
        self.row("another certificate's key").user(inline(&v3, &v1)).refused("does not belong");
        // `openssl ecparam -genkey` writes the curve before the key.
        let curve = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
        let one_file = json!({"client-certificate": "pem", "client-key": "pem"});
        self.row("one file for both").file("pem", [curve, &v3.key, &v3.certificate].concat()).user(one_file);
        self.row("a plugin's token").plugin(json!({"token": token}));
        let soon = jiff::Timestamp::now() + Duration::from_secs(3600);
        self.row("a plugin's token that expires")
            .plugin(json!({"token": token, "expirationTimestamp": format!("{soon:.0}")}));
        for (name, end) in [
            ("a plugin's token that expires in the year 9999", "9999-12-31T23:59:59Z"),
            ("a plugin's token that expires in the year 1", "0001-01-01T00:00:00Z"),
        ] {
            self.row(name).plugin(json!({"token": token, "expirationTimestamp": end}));
        }
        let mislabelled = certificates::administrator_with_mislabelled_rsa_key(cluster)?;
        self.row("PKCS#1 under the heading PRIVATE KEY").user(inline(&mislabelled, &mislabelled)).beyond_kube();
        self.row("a plugin's certificate")
            .plugin(json!({"clientCertificateData": v3.certificate, "clientKeyData": v3.key}));
        let failure = format!("#!/bin/sh\necho {SECRET}; exit 3");
        self.row("a plugin that fails").plugin(json!({})).file("login", failure).refused("exec plugin");
        let missing = json!({"command": "./gone", "installHint": "Ask for it"});
        let lose = |config: &mut Value| {
            config["users"][0]["user"]["exec"] = merged(config["users"][0]["user"]["exec"].take(), missing);
        };
        self.row("a plugin that is missing").plugin(json!({})).edit(lose).refused("Ask for it");
        let other = json!({"token": token, "as": "jo", "as-user-extra": {"example.com/team": ["a"]}});
        self.row("another user, with rights").user(merged(other.clone(), json!({"as-groups": ["system:masters"]})));
        self.row("another user, without").user(other).refused("forbidden");
        Ok(())
    }

    /// A row whose server has this certificate.
    async fn front(&mut self, name: &'static str, pair: &Pair) -> Result<&mut Row> {
        let options = proxy::Options { certificate: Some(pair.certificate.clone() + &pair.key), ..Default::default() };
        let url = self.fronts.push_mut(Proxy::start_with(&self.test.cluster, options).await?).url.clone();
        Ok(self.row(name).cluster(json!({"server": url})))
    }

    async fn servers(&mut self) -> Result<()> {
        const REFUSED: &str = "certificate is refused";
        type Edit = fn(&mut CertificateParams);
        let cluster = &self.test.cluster;
        let flaws: [(_, _, Edit); 4] = [
            ("expired", "self-signed and expired", |params| params.not_after = date_time_ymd(2001, 1, 1)),
            ("not yet valid", "self-signed and not yet valid", |params| params.not_before = date_time_ymd(3001, 1, 1)),
            ("for another name", "self-signed for another name", |params| {
                params.subject_alt_names = vec![SanType::IpAddress([127, 0, 0, 2].into())];
            }),
            ("for clients", "self-signed for clients", |params| {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
            }),
        ];
        for (signed, self_signed, flaw) in flaws {
            self.front(signed, &certificates::server(cluster, flaw)?).await?.refused(REFUSED);
            let pair = certificates::self_signed(flaw)?;
            self.front(self_signed, &pair).await?.authority(&pair.certificate).refused(REFUSED);
        }
        let (own, other) = (certificates::self_signed(|_| ())?, certificates::self_signed(|_| ())?);
        self.front("self-signed", &own).await?.authority(&own.certificate).beyond_kube();
        let (authority, pair) = certificates::signed_with_sha512()?;
        let row = self.front("P-256, signed with SHA-512", &pair).await?.authority(&authority);
        (row.refusal, row.is_beyond_us) = (Some("SHA-512"), true);
        self.front("self-signed by another", &other).await?.authority(&own.certificate).refused(REFUSED);
        let stolen = Pair { certificate: own.certificate.clone(), key: other.key };
        self.front("self-signed, without its key", &stolen).await?.authority(&own.certificate).refused(REFUSED);
        let insecure = json!({"certificate-authority": null, "insecure-skip-tls-verify": true});
        self.front("not verified", &own).await?.cluster(insecure);
        self.row("an authority, and not verified").cluster(json!({"insecure-skip-tls-verify": true})).refused("both");
        self.row("the server's certificate for the authority")
            .authority(&fs::read_to_string(cluster.file("server.crt"))?);
        self.row("no authority").cluster(json!({"certificate-authority": null})).refused("certificate");
        self.row("an authority that is no PEM").authority("junk").refused("PEM");
        self.row("a name to verify").cluster(json!({"tls-server-name": "localhost"}));
        self.row("a wrong name to verify").cluster(json!({"tls-server-name": "api.invalid"})).refused(REFUSED);
        self.row("no scheme").cluster(json!({"server": format!("127.0.0.1:{}", cluster.port)})).refused("https://");
        self.row("a port that is no number").cluster(json!({"server": "https://127.0.0.1:port"})).refused("no URL");
        let options = proxy::Options { protocols: Protocols::Http1, ..Default::default() };
        let url = self.fronts.push_mut(Proxy::start_with(cluster, options).await?).url.clone();
        self.row("only HTTP/1.1").cluster(json!({"server": url}));
        Ok(())
    }

    async fn proxies(&mut self) {
        let (open, locked, closed, api) = (free_port(), free_port(), free_port(), self.test.cluster.port);
        self.tunnels = vec![Tunnel::start(open, api).await, Tunnel::with_login(locked, api, Some("jo:p@ss")).await];
        // Only a proxy can reach this name.
        let far = json!({"server": "https://api.invalid", "tls-server-name": "localhost"});
        for (name, url, refusal) in [
            ("an HTTP proxy", format!("http://127.0.0.1:{open}"), None),
            ("a SOCKS5 proxy", format!("socks5://127.0.0.1:{open}"), None),
            ("an HTTP proxy's login", format!("http://jo:p%40ss@127.0.0.1:{locked}"), None),
            ("a SOCKS5 proxy's login", format!("socks5://jo:p%40ss@127.0.0.1:{locked}"), None),
            ("a proxy's wrong login", format!("http://jo:{SECRET}@127.0.0.1:{locked}"), Some("proxy")),
            ("a proxy of no known kind", format!("ftp://jo:{SECRET}@127.0.0.1:{open}"), Some("proxy-url")),
        ] {
            self.row(name).cluster(far.clone()).cluster(json!({"proxy-url": url})).env("NO_PROXY", "*").refusal =
                refusal;
        }
        self.row("the environment's proxy").cluster(far).env("https_proxy", &format!("127.0.0.1:{open}"));
        self.row("the environment's proxy, and loopback").env("HTTPS_PROXY", &format!("http://127.0.0.1:{closed}"));
    }

    fn flags(&mut self) -> Result<()> {
        let (cluster, token) = (&self.test.cluster, format!("--token={}", self.token));
        let server = format!("--server={}", cluster.url());
        let authority = format!("--certificate-authority={}", cluster.file("ca.crt").display());
        let stranger = certificates::self_signed(|_| ())?.certificate;
        self.row("flags alone").file("kubeconfig", "").flags(&[&server, &token, &authority]);
        let elsewhere =
            json!({"server": format!("https://127.0.0.1:{}", free_port()), "tls-server-name": "api.invalid"});
        self.row("--server").cluster(elsewhere).flags(&["-s", &cluster.url()]);
        self.row("--token beside a plugin").plugin(json!({"token": SECRET})).flags(&[&token]);
        self.row("a wrong --token").flags(&[&format!("--token={SECRET}"), "-v=9"]).refused("credentials");
        self.row("--certificate-authority").authority(&stranger).flags(&[&authority]);
        self.row("--insecure-skip-tls-verify").authority(&stranger).flags(&["--insecure-skip-tls-verify"]);
        let verified = ["--insecure-skip-tls-verify=false"];
        self.row("--insecure-skip-tls-verify=false").authority(&stranger).flags(&verified).refused("certificate");
        Ok(())
    }
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
