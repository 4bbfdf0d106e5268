//! A file per command, and [`apply`] for what those that create something share.

mod apply;
mod bin;
mod check;
mod cleanup;
mod cp;
mod create;
mod create_group;
mod doctor;
mod drill;
mod exec;
mod explain;
mod hold;
mod import;
mod list;
mod prune;
mod quiesce;
mod restore;
mod rollback;
mod schedule;
mod scratch;
mod session;
mod status;
mod verify;

use anyhow::Result;

pub use create::Create;
pub use exec::Exit;

use operations::cluster::Access;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot of a PVC
    Create(Create),
    /// Take snapshots of several PVCs at one instant
    CreateGroup(create_group::CreateGroup),
    /// List snapshots, and groups with their members
    #[command(alias = "ls")]
    List(list::List),
    /// Show how well each PVC is protected
    Status(status::Status),
    /// Show what a snapshot waits for, and what would unblock it
    Explain(explain::Explain),
    /// Make a new PVC from a snapshot
    Restore(restore::Restore),
    /// Put a snapshot's data under a PVC's own name, and keep the volume that it had
    Rollback(rollback::Rollback),
    /// Run a command on a copy of a snapshot
    Exec(exec::Exec),
    /// Take a file or a folder out of a snapshot
    Cp(cp::Cp),
    /// Prove that a snapshot restores, by reading a copy of it
    Verify(verify::Verify),
    /// Prove that snapshots work on a StorageClass, with data of its own
    Check(check::Check),
    /// Remove what an interrupted verify, check, exec or cp has left
    Cleanup(cleanup::Cleanup),
    /// Thaw a pod that an interrupted --quiesce has left frozen
    Thaw(quiesce::Thaw),
    /// Make a snapshot from one on the backend, or from a retained content
    Import(import::Import),
    /// Bring deleted snapshots back from the recycle bin
    Undelete(bin::Undelete),
    /// Delete what is in the recycle bin now, on the backend too
    EmptyBin(bin::EmptyBin),
    /// Take snapshots on a schedule, and keep some of them
    #[command(subcommand)]
    Schedule(schedule::Schedule),
    /// Keep schedules and `prune` from deleting a snapshot
    Hold(hold::Hold),
    /// Lift a hold
    Release(hold::Hold),
    /// Delete the snapshots that retention rules do not keep
    Prune(prune::Prune),
    /// Check the cluster's snapshot set-up; changes nothing
    Doctor(doctor::Doctor),
}

impl Command {
    pub async fn run(self, access: &Access) -> Result<()> {
        match self {
            Command::Create(command) => command.run(access).await,
            Command::CreateGroup(command) => command.run(access).await,
            Command::List(command) => command.run(access).await,
            Command::Status(command) => command.run(access).await,
            Command::Explain(command) => command.run(access).await,
            Command::Restore(command) => command.run(access).await,
            Command::Rollback(command) => command.run(access).await,
            Command::Exec(command) => command.run(access).await,
            Command::Cp(command) => command.run(access).await,
            Command::Verify(command) => command.run(access).await,
            Command::Check(command) => command.run(access).await,
            Command::Cleanup(command) => command.run(access).await,
            Command::Thaw(command) => command.run(access).await,
            Command::Import(command) => command.run(access).await,
            Command::Undelete(command) => command.run(access).await,
            Command::EmptyBin(command) => command.run(access).await,
            Command::Schedule(command) => command.run(access).await,
            Command::Hold(command) => command.run(access, true).await,
            Command::Release(command) => command.run(access, false).await,
            Command::Prune(command) => command.run(access).await,
            Command::Doctor(command) => command.run(access).await,
        }
    }
}
