//! A kind as the API server serves it.

use connection::{Client, Error, Request};
use operations::cluster::object::{Object, Page};
use operations::commands::schedule::api::{API_VERSION, ScheduleKind};

const PAGE_SIZE: &str = "500";

#[derive(Clone, Debug)]
pub struct Resource {
    pub api_version: String,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub fn of_schedules(kind: ScheduleKind) -> Resource {
        Resource { api_version: API_VERSION.into(), kind: kind.name(), plural: kind.plural() }
    }

    /// The URL path of those in one namespace, or of all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

/// Visits the objects a page at a time, and returns the version of the list.
pub async fn list(
    client: &Client,
    request: impl Fn() -> Request,
    mut visit: impl FnMut(Object),
) -> Result<String, Error> {
    let mut token = String::new();
    loop {
        let reply = client.send(request().query("limit", PAGE_SIZE).query("continue", &token)).await?;
        let page: Page<Object> = serde_json::from_slice(&reply).map_err(Error::no_answer)?;
        page.items.into_iter().flatten().for_each(&mut visit);
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(page.metadata.resource_version);
        }
    }
}
