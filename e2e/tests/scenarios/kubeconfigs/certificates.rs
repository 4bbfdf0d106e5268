//! Certificates as clusters really have them, and some that must be refused.

use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::cluster::Cluster;
use e2e::command::Run;
use e2e::tools;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, SigningKey};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{Decode, Encode};

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// For 127.0.0.1, and an authority, as `openssl req -x509` makes it.
pub fn self_signed(edit: impl FnOnce(&mut CertificateParams)) -> Result<Pair> {
    let (mut params, key) = (CertificateParams::new(["127.0.0.1".into()])?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    edit(&mut params);
    Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// For 127.0.0.1, by the cluster's authority.
pub fn server(cluster: &Cluster, edit: impl FnOnce(&mut CertificateParams)) -> Result<Pair> {
    let (mut params, key) = (CertificateParams::new(["127.0.0.1".into()])?, KeyPair::generate()?);
    edit(&mut params);
    Ok(Pair { certificate: params.signed_by(&key, cluster.authority())?.pem(), key: key.serialize_pem() })
}

pub fn administrator(cluster: &Cluster, version: x509_cert::Version) -> Result<Pair> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let mut certificate = x509_cert::Certificate::from_der(params.signed_by(&key, cluster.authority())?.der())?;
    // rcgen makes only version 3.
    (certificate.tbs_certificate.version, certificate.tbs_certificate.extensions) = (version, None);
    let signature = cluster.authority().key().sign(&certificate.tbs_certificate.to_der()?)?;
    certificate.signature = BitString::from_bytes(&signature)?;
    let body = wrapped(&BASE64_STANDARD.encode(certificate.to_der()?));
    let certificate = format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n");
    Ok(Pair { certificate, key: key.serialize_pem() })
}

/// Its key is in PKCS#1, under the heading of PKCS#8.
pub fn administrator_with_mislabelled_rsa_key(cluster: &Cluster) -> Result<Pair> {
    let [pkcs8, pkcs1] = openssl(&["genrsa -out 8 2048", "rsa -in 8 -traditional -out 1"], ["8", "1"])?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let certificate = params.signed_by(&KeyPair::from_pem(&pkcs8)?, cluster.authority())?.pem();
    Ok(Pair { certificate, key: pkcs1.replace("RSA PRIVATE KEY", "PRIVATE KEY") })
}

/// An authority on P-256, and its certificate for 127.0.0.1.
pub fn signed_with_sha512() -> Result<(String, Pair)> {
    let new = "req -x509 -sha512 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let authority = format!("{new} -subj /CN=authority -keyout ca.key -out ca");
    let server = format!("{new} -subj /CN=server -CA ca -CAkey ca.key {extensions} -keyout key -out certificate");
    let [authority, certificate, key] = openssl(&[&authority, &server], ["ca", "certificate", "key"])?;
    Ok((authority, Pair { certificate, key }))
}

/// For what ring cannot make. Returns what the commands have written to `files`.
fn openssl<const N: usize>(commands: &[&str], files: [&str; N]) -> Result<[String; N]> {
    let (program, folder) = (tools::find("openssl", "openssl=3")?, tempfile::tempdir()?);
    for command in commands {
        Command::new(&program).args(command.split(' ')).current_dir(&folder).succeeds()?;
    }
    Ok(files.map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap()))
}

/// In lines of 64 characters.
pub fn wrapped(base64: &str) -> String {
    base64.as_bytes().chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line))).collect()
}
