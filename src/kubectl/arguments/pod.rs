//! The flags of a pod that mounts a scratch volume.

use operations::scratch::{DEFAULT_IMAGE, PodOptions, User};

#[derive(clap::Args)]
pub struct PodFlags {
    /// The pod's image
    #[arg(long, default_value = DEFAULT_IMAGE)]
    image: String,
    /// The pod's user, if not that of the PVC's workload, or else 65534
    #[arg(long, value_name = "UID[:GID]", value_parser = user)]
    run_as: Option<User>,
}

impl From<PodFlags> for PodOptions {
    fn from(PodFlags { image, run_as }: PodFlags) -> PodOptions {
        PodOptions { image, user: run_as }
    }
}

fn user(text: &str) -> Result<User, String> {
    let number = |text: &str| text.parse().map_err(|_| "use numbers, such as 999 or 999:999".to_owned());
    let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
    Ok(User { uid: number(uid)?, gid: gid.map(number).transpose()? })
}
