//! A control plane's temporary folder: keys, certificates, tokens and kubeconfigs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

const PREFIX: &str = "snapshot-e2e.";

pub(super) struct Files {
    folder: TempDir,
    pub admin_token: String,
    pub authority: CertifiedIssuer<'static, KeyPair>,
}

impl Files {
    pub fn create() -> Result<Self> {
        remove_abandoned();
        let folder = tempfile::Builder::new().prefix(&format!("{PREFIX}{}.", Pid::this())).tempdir()?;
        // The tokens inside are the owner's alone.
        fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let mut secret = [0; 16];
        let random = crate::api::crypto().secure_random;
        random.fill(&mut secret).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "e2e authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let files = Self { folder, admin_token: format!("{:032x}", u128::from_le_bytes(secret)), authority };
        let (server_key, accounts_key) = (KeyPair::generate()?, KeyPair::generate()?);
        let server = CertificateParams::new(["127.0.0.1".into(), "localhost".into(), super::SERVICE_ADDRESS.into()])?;
        let audit_policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
        });
        for (name, text) in [
            ("ca.crt", files.authority.pem()),
            ("server.crt", server.signed_by(&server_key, &files.authority)?.pem()),
            ("server.key", server_key.serialize_pem()),
            ("accounts.key", accounts_key.serialize_pem()),
            ("accounts.pub", accounts_key.public_key_pem()),
            ("tokens.csv", format!("{},admin,admin,system:masters\n", files.admin_token)),
            ("audit-policy.json", audit_policy.to_string()),
        ] {
            fs::write(files.path(name), text)?;
        }
        Ok(files)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn kubeconfig(&self, name: &str, url: &str, token: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "e2e",
            "clusters": [{"name": "e2e", "cluster": {"server": url, "certificate-authority": self.path("ca.crt")}}],
            "users": [{"name": "e2e", "user": {"token": token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
        });
        let file = self.path(&format!("{name}.kubeconfig"));
        fs::write(&file, format!("{config:#}"))?;
        Ok(file)
    }
}

/// A run that was killed could not remove its own folders.
fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('.').next()?.parse().ok());
        if owner.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
