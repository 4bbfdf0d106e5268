//! A certificate, key or token that a kubeconfig holds, or whose file it names.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub(super) struct Data {
    path: Option<PathBuf>,
    last: Mutex<Vec<u8>>,
}

impl Data {
    /// From `FIELD-data`, else from the file that `FIELD` names.
    pub fn of(field: &str, base64: Option<&str>, path: Option<&str>) -> Result<Option<Data>> {
        let Some(base64) = base64 else { return Data::file(field, path, None) };
        // The decoder's own error would show a byte of a key.
        let bytes = BASE64_STANDARD.decode(base64.replace(char::is_whitespace, ""));
        let bytes = bytes.map_err(|_| anyhow!("{field}-data is not valid base64; copy it again, whole"))?;
        Ok(Some(Data { path: None, last: Mutex::new(bytes) }))
    }

    /// From the file or, for as long as that cannot be read, from `fallback`.
    pub fn file(field: &str, path: Option<&str>, fallback: Option<&str>) -> Result<Option<Data>> {
        let bytes = match (fallback, path) {
            (Some(text), _) => text.into(),
            (None, Some(path)) => std::fs::read(path).with_context(|| format!("cannot read the {field} {path}"))?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Data { path: path.map(Into::into), last: Mutex::new(bytes) }))
    }

    /// What the file holds now. One that is gone or empty may be half way through a rotation, so its last content stays.
    pub fn read(&self) -> Vec<u8> {
        let now = self.path.as_ref().and_then(|path| std::fs::read(path).ok());
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = now.filter(|bytes| !bytes.trim_ascii().is_empty()) {
            *last = bytes;
        }
        last.clone()
    }
}
