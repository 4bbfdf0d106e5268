//! The model check: the engine's real [`State`](crate::state::State) and plans, in a [`world`] with an API server and a
//! driver in memory ([`fakes`](crate::fakes)) and users ([`actions`]), watched for [`losses`] and for the other [`promises`].
//!
//! [`exhaustive`] tries every order of moves in small worlds, [`histories`] random orders in larger ones, and
//! [`sabotage`] shows that both would notice a broken guard. docs/reliability.md gives the bounds and assumptions.

mod actions;
mod bin;
mod counterexample;
mod end_state;
mod exhaustive;
mod explorer;
mod histories;
mod losses;
mod moves;
mod play;
mod process;
mod promises;
mod sabotage;
mod shared;
mod verdict;
mod world;

/// Whether this is `make model`, which goes further than `make test` has time for.
fn is_deep() -> bool {
    std::env::var_os("MODEL_DEEP").is_some()
}

fn seed() -> u64 {
    std::env::var("MODEL_SEED").map_or(1, |seed| seed.parse().expect("MODEL_SEED must be a number"))
}
