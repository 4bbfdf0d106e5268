//! When each job may start: at a bounded rate over all, and in turns between namespaces.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

/// How many jobs of one lane may wait for the rate or be at work. The rest wait behind them, and so behind no other
/// lane's.
const PLACES: usize = 4;
/// A job that takes longer gives up its place, so that a few requests that hang do not stop their lane.
const LONGEST_STAY: Duration = Duration::from_secs(2);

pub struct Pace<Lane> {
    gap: Duration,
    next_start: Mutex<Instant>,
    lanes: RefCell<HashMap<Lane, Rc<Semaphore>>>,
}

impl<Lane: Clone + Eq + Hash> Pace<Lane> {
    pub fn new(per_second: u32) -> Self {
        Pace {
            gap: Duration::from_secs(1) / per_second,
            next_start: Mutex::new(Instant::now()),
            lanes: RefCell::default(),
        }
    }

    /// How long so many jobs take to start.
    pub fn time_for(&self, jobs: usize) -> Duration {
        self.gap * jobs as u32
    }

    pub async fn run<F: Future>(&self, lane: Lane, job: impl FnOnce() -> F) -> F::Output {
        let places =
            self.lanes.borrow_mut().entry(lane.clone()).or_insert_with(|| Semaphore::new(PLACES).into()).clone();
        let place = places.acquire().await;
        // On the heap, and only now, so that thousands of waiting jobs take little memory.
        let outcome = Box::pin(async {
            {
                let mut next_start = self.next_start.lock().await;
                sleep_until(*next_start).await;
                *next_start = Instant::now() + self.gap;
            }
            let mut job = pin!(job());
            let early = timeout(LONGEST_STAY, &mut job).await;
            drop(place);
            match early {
                Ok(outcome) => outcome,
                Err(_) => job.await,
            }
        })
        .await;
        // The other reference is the map's.
        if Rc::strong_count(&places) == 2 {
            self.lanes.borrow_mut().remove(&lane);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// When each job started, in milliseconds. A job is a lane and how many seconds it takes.
    async fn starts(jobs: Vec<(char, u64)>) -> Vec<u128> {
        let (pace, began) = (Pace::new(10), Instant::now());
        let job = async |seconds| (began.elapsed().as_millis(), sleep(Duration::from_secs(seconds)).await).0;
        let starts = join_all(jobs.into_iter().map(|(lane, seconds)| pace.run(lane, move || job(seconds)))).await;
        assert!(pace.lanes.borrow().is_empty());
        starts
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_lane_keeps_to_the_rate_and_lets_another_in() {
        let mut starts = starts([vec![('a', 0); 20], vec![('b', 0)]].concat()).await;
        assert_eq!(starts[20], 500);
        starts.sort_unstable();
        assert_eq!(starts, Vec::from_iter((0..=2000).step_by(100)));
    }

    #[tokio::test(start_paused = true)]
    async fn jobs_that_hang_do_not_stop_their_lane() {
        assert_eq!(starts([vec![('a', 60); 4], vec![('a', 0)]].concat()).await[4], 2000);
    }
}
