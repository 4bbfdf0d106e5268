//! kubectl's flags for reaching a cluster. kubectl hands a plugin its words unparsed.

use std::path::PathBuf;
use std::time::Duration;

use connection::Overrides;
use logging::Logging;
use operations::cluster::Access;
use operations::support::name;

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
    /// The API server's URL, if not the cluster's
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token, in place of the user's
    #[arg(long, global = true, value_name = "TOKEN")]
    token: Option<String>,
    /// The certificates to check the server's against, if not the cluster's
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    insecure_skip_tls_verify: Option<bool>,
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
    /// How much to log on stderr: from 5 on, every request
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 0)]
    v: u32,
}

impl AccessFlags {
    pub fn start_logging(&self) -> Option<logging::Flush> {
        (self.v > 0).then(|| logging::init(&Logging { verbosity: self.v, json: false }))
    }
}

impl From<AccessFlags> for Access {
    fn from(flags: AccessFlags) -> Access {
        Access {
            namespace: flags.namespace,
            kubeconfig: flags.kubeconfig,
            overrides: Overrides {
                context: flags.context,
                cluster: flags.cluster,
                user: flags.user,
                server: flags.server,
                token: flags.token,
                certificate_authority: flags.certificate_authority,
                insecure_skip_tls_verify: flags.insecure_skip_tls_verify == Some(true),
                as_user: flags.as_user,
                as_groups: flags.as_group,
                as_uid: flags.as_uid,
            },
            request_timeout: flags.request_timeout,
            chunk_size: flags.chunk_size,
            on_warning: Some(|text| crate::terminal::warn(text)),
        }
    }
}
