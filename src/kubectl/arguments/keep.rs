//! The retention flags of `schedule create` and `prune`.

use api::schedule::Keep;

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (a snapshot stays if any rule keeps it)")]
pub struct KeepFlags {
    /// Keep so many of each PVC's newest ready snapshots
    #[arg(long, value_name = "COUNT")]
    keep_last: Option<u32>,
    /// Keep the newest of each of the last so many hours that have one
    #[arg(long, value_name = "COUNT")]
    keep_hourly: Option<u32>,
    /// The same for days
    #[arg(long, value_name = "COUNT")]
    keep_daily: Option<u32>,
    /// The same for weeks, which begin on Monday
    #[arg(long, value_name = "COUNT")]
    keep_weekly: Option<u32>,
    /// The same for months
    #[arg(long, value_name = "COUNT")]
    keep_monthly: Option<u32>,
    /// The same for years
    #[arg(long, value_name = "COUNT")]
    keep_yearly: Option<u32>,
    /// Keep all that are less than this older than the newest, and one before them; such as 36h, 7d or 6mo
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    keep_within: Option<String>,
}

pub fn duration(text: &str) -> Result<String, String> {
    retention::duration(text).map(|_| text.into())
}

impl From<KeepFlags> for Keep {
    fn from(flags: KeepFlags) -> Keep {
        Keep {
            last: flags.keep_last,
            hourly: flags.keep_hourly,
            daily: flags.keep_daily,
            weekly: flags.keep_weekly,
            monthly: flags.keep_monthly,
            yearly: flags.keep_yearly,
            within: flags.keep_within,
            after_claim_deleted: None,
        }
    }
}
