//! The flags of a pod that mounts a scratch volume, and of the claims that go with it.

use super::labels;
use operations::domain::scratch::{DEFAULT_IMAGE, Extras, PodOptions, User};

#[derive(clap::Args)]
pub struct PodFlags {
    #[command(flatten)]
    container: ContainerFlags,
    /// Labels for the pods and the scratch or kept PVCs that this makes
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = labels::label)]
    labels: Vec<(String, String)>,
    /// An annotation for them; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = annotation)]
    annotations: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct ContainerFlags {
    /// The pod's image
    #[arg(long, default_value = DEFAULT_IMAGE)]
    image: String,
    /// The pod's user, if not that of the container which mounts the PVC, or else 65534
    #[arg(long, value_name = "UID[:GID]", value_parser = user)]
    run_as: Option<User>,
    /// The pod's resource requests, such as cpu=100m,memory=128Mi
    #[arg(long, value_name = "NAME=AMOUNT,...", value_delimiter = ',', value_parser = resource)]
    requests: Vec<(String, String)>,
    /// The pod's resource limits
    #[arg(long, value_name = "NAME=AMOUNT,...", value_delimiter = ',', value_parser = resource)]
    limits: Vec<(String, String)>,
}

impl ContainerFlags {
    pub fn with(self, labels: Vec<(String, String)>, annotations: Vec<(String, String)>) -> PodOptions {
        PodOptions {
            image: self.image,
            user: self.run_as,
            requests: self.requests.into_iter().collect(),
            limits: self.limits.into_iter().collect(),
            extras: Extras { labels: labels.into_iter().collect(), annotations: annotations.into_iter().collect() },
        }
    }
}

impl From<PodFlags> for PodOptions {
    fn from(PodFlags { container, labels, annotations }: PodFlags) -> PodOptions {
        container.with(labels, annotations)
    }
}

fn user(text: &str) -> Result<User, String> {
    let number = |text: &str| text.parse().map_err(|_| "use numbers, such as 999 or 999:999".to_owned());
    let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
    Ok(User { uid: number(uid)?, gid: gid.map(number).transpose()? })
}

pub fn annotation(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("use KEY=VALUE")?;
    Ok((operations::support::name::label_key(key)?.into(), value.into()))
}

fn resource(text: &str) -> Result<(String, String), String> {
    let is_amount = |(_, amount): &(String, String)| amount.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    annotation(text).ok().filter(is_amount).ok_or_else(|| "use NAME=AMOUNT, such as cpu=100m or memory=1Gi".into())
}
