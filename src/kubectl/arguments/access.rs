//! kubectl's flags for reaching a cluster. kubectl hands a plugin its words unparsed.

use std::path::PathBuf;
use std::time::Duration;

use operations::cluster::Access;
use operations::name;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct AccessFlags {
    /// The namespace, if not the context's
    #[arg(short, long, global = true, value_parser = name::namespace)]
    namespace: Option<String>,
    /// The kubeconfig file, if not those in KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, if not the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig cluster, if not the context's
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig user, if not the context's
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// A UID to impersonate
    #[arg(long, global = true, value_name = "UID", requires = "as_user")]
    as_uid: Option<String>,
    /// How long one request may take; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "1m", value_parser = connection::duration)]
    request_timeout: Duration,
    /// How many objects a page of a list holds; 0 for no pages
    #[arg(long, global = true, value_name = "COUNT", default_value_t = 500)]
    chunk_size: u32,
}

impl From<AccessFlags> for Access {
    fn from(flags: AccessFlags) -> Access {
        Access {
            namespace: flags.namespace,
            kubeconfig: flags.kubeconfig,
            context: flags.context,
            cluster: flags.cluster,
            user: flags.user,
            as_user: flags.as_user,
            as_group: flags.as_group,
            as_uid: flags.as_uid,
            request_timeout: flags.request_timeout,
            chunk_size: flags.chunk_size,
        }
    }
}
