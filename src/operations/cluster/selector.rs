//! Which objects a list is of.

/// Labels and fields, each in kubectl's notation.
#[derive(Clone, Debug)]
pub struct Selector {
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Selector {
    pub const ALL: Selector = Selector { labels: None, fields: None };

    pub fn labels(labels: impl Into<String>) -> Selector {
        Selector { labels: Some(labels.into()), fields: None }
    }

    pub fn fields(fields: impl Into<String>) -> Selector {
        Selector { labels: None, fields: Some(fields.into()) }
    }
}

/// By labels. An empty one matches all.
impl From<&str> for Selector {
    fn from(labels: &str) -> Selector {
        Selector { labels: Some(labels.to_owned()).filter(|labels| !labels.is_empty()), fields: None }
    }
}

impl From<&Option<String>> for Selector {
    fn from(labels: &Option<String>) -> Selector {
        labels.as_deref().unwrap_or_default().into()
    }
}
