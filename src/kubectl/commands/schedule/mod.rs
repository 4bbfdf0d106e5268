//! `schedule` and its commands.

mod control;
mod create;
mod list;

use anyhow::Result;

pub use control::schedule as name;

use operations::cluster::Access;

#[derive(clap::Subcommand)]
#[command(after_help = create::EXAMPLES)]
pub enum Schedule {
    /// Make a SnapshotSchedule in the namespace, and show its next runs
    Create(Box<create::Create>),
    /// List schedules, and how each is doing
    #[command(alias = "ls")]
    List(list::List),
    /// Run a schedule once, now
    Run(control::Run),
    /// Have a schedule take and delete nothing
    Suspend(control::Switch),
    /// End a suspension; the latest slot that was missed then runs
    Resume(control::Switch),
}

impl Schedule {
    pub async fn run(self, access: &Access) -> Result<()> {
        match self {
            Schedule::Create(command) => command.run(access).await,
            Schedule::List(command) => command.run(access).await,
            Schedule::Run(command) => command.run(access).await,
            Schedule::Suspend(command) => command.run(access, true).await,
            Schedule::Resume(command) => command.run(access, false).await,
        }
    }
}
