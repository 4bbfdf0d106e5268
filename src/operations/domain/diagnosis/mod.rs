//! What a snapshot waits for, by the controller's own plan, and what would end the wait.

mod forecast;
mod hint;
mod remedy;
mod retry;
mod state;
#[cfg(test)]
mod tests;
mod verdict;

pub use forecast::{Deletions, Forecast};
pub use hint::Hint;
pub use remedy::Remedy;
pub use retry::NextTry;
pub use state::State;
pub use verdict::Verdict;
