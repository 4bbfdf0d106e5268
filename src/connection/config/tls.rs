//! Which servers we trust, by the rules of Go's TLS client, and our own certificate.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_SERVER_AUTH};
use x509_cert::ext::pkix::ExtendedKeyUsage;

use super::data::Data;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which no API server requires")]
static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));
static SYSTEM: LazyLock<Result<rustls_platform_verifier::Verifier, Error>> =
    LazyLock::new(|| rustls_platform_verifier::Verifier::new(CRYPTO.clone()));

pub struct Trust {
    authority: Option<Data>,
    is_insecure: bool,
}

#[derive(Debug)]
enum Verifier {
    Authority {
        certificates: Vec<CertificateDer<'static>>,
        chains: Arc<WebPkiServerVerifier>,
    },
    /// The operating system's authorities.
    System,
    Anyone,
}

impl Trust {
    pub(super) fn new(authority: Option<Data>, is_insecure: bool) -> Result<Trust> {
        ensure!(
            !is_insecure || authority.is_none(),
            "the cluster has both a certificate authority and insecure-skip-tls-verify; remove one of them"
        );
        let trust = Trust { authority, is_insecure };
        trust.client_config(None)?;
        Ok(trust)
    }

    /// For one connection, as the authority's file may have been rotated since the last.
    pub fn client_config(&self, certificate: Option<Arc<CertifiedKey>>) -> Result<ClientConfig> {
        let verifier = match &self.authority {
            Some(authority) => {
                let (certificates, mut roots) = (certificates(&authority.read()), RootCertStore::empty());
                roots.add_parsable_certificates(certificates.iter().cloned());
                let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), CRYPTO.clone()).build();
                let chains = chains.ok().context("the certificate authority holds no certificate in PEM form")?;
                Verifier::Authority { certificates, chains }
            }
            None if self.is_insecure => Verifier::Anyone,
            None => Verifier::System,
        };
        let config = ClientConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match certificate {
            Some(certificate) => config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certificate))),
            None => config.with_no_client_auth(),
        })
    }
}

pub(super) fn certified_key(certificate: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(certificate);
    ensure!(!chain.is_empty(), "the client certificate is not in PEM form");
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the client key is not in PEM form, or is encrypted")?;
    // Like Go, this goes by what the key is, and not by its heading.
    let key = PrivateKeyDer::try_from(key.secret_der()).ok();
    let key = key.and_then(|key| CRYPTO.key_provider.load_private_key(key.clone_key()).ok());
    let key =
        key.context("the client key is of no supported type; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error says only that rustls cannot parse the certificate, as with X.509 version 1. The server can.
    ensure!(
        certified.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
        "the client key does not belong to the client certificate"
    );
    Ok(Arc::new(certified))
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}

/// For a server whose very certificate is given as the authority. Go looks for no chain then, and checks the rest.
/// webpki would refuse it, for being an authority or for lacking an issuer.
fn verify_pinned(der: &CertificateDer<'_>, name: &ServerName<'_>, now: UnixTime) -> Result<(), Error> {
    let malformed = |_| CertificateError::BadEncoding;
    let certificate = x509_cert::Certificate::from_der(der).map_err(malformed)?.tbs_certificate;
    if now.as_secs() < certificate.validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > certificate.validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    if let Some((_, ExtendedKeyUsage(purposes))) = certificate.get().map_err(malformed)?
        && !purposes.iter().any(|purpose| [ID_KP_SERVER_AUTH, ANY_EXTENDED_KEY_USAGE].contains(purpose))
    {
        return Err(CertificateError::InvalidPurpose.into());
    }
    rustls::client::verify_server_name(&ParsedCertificate::try_from(der)?, name)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self {
            Verifier::Authority { certificates, .. } if certificates.contains(certificate) => {
                verify_pinned(certificate, name, now).map(|()| ServerCertVerified::assertion())
            }
            Verifier::Authority { chains, .. } => {
                chains.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            Verifier::System => {
                SYSTEM.as_ref().map_err(Error::clone)?.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            Verifier::Anyone => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Verifier::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, &CRYPTO.signature_verification_algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Verifier::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, &CRYPTO.signature_verification_algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}
