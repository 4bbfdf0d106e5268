//! A line in which namespaces take turns, so that one's burst does not hold up another.

use std::collections::{HashMap, VecDeque};

use snapshot_core::api::Text;

pub struct FairQueue<T> {
    /// Of each namespace, those that go ahead and the rest.
    lanes: HashMap<Text, [VecDeque<T>; 2]>,
    /// The namespaces that have a lane, the next first.
    order: VecDeque<Text>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        FairQueue { lanes: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> FairQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push(&mut self, namespace: &Text, item: T) {
        let [_, rest] = self.lane(namespace);
        rest.push_back(item);
    }

    /// Ahead of all that its namespace has queued with `push`.
    pub fn push_ahead(&mut self, namespace: &Text, item: T) {
        let [ahead, _] = self.lane(namespace);
        ahead.push_back(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let namespace = self.order.pop_front()?;
        let lane = self.lanes.get_mut(&namespace)?;
        let item = lane.iter_mut().find_map(VecDeque::pop_front);
        if lane.iter().all(VecDeque::is_empty) {
            self.lanes.remove(&namespace);
        } else {
            self.order.push_back(namespace);
        }
        item
    }

    fn lane(&mut self, namespace: &Text) -> &mut [VecDeque<T>; 2] {
        self.lanes.entry(namespace.clone()).or_insert_with(|| {
            self.order.push_back(namespace.clone());
            Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latecomer_waits_for_one_of_a_burst_not_all() {
        let mut fair_queue = FairQueue::default();
        (1..=3).for_each(|item| fair_queue.push(&"burst".into(), item));
        fair_queue.push(&"other".into(), 9);
        assert_eq!(std::iter::from_fn(|| fair_queue.pop()).collect::<Vec<_>>(), [1, 9, 2, 3]);
    }

    #[test]
    fn going_ahead_passes_only_ones_own_namespace() {
        let mut fair_queue = FairQueue::default();
        fair_queue.push(&"burst".into(), 3);
        fair_queue.push(&"other".into(), 9);
        (1..=2).for_each(|item| fair_queue.push_ahead(&"burst".into(), item));
        assert_eq!(std::iter::from_fn(|| fair_queue.pop()).collect::<Vec<_>>(), [1, 9, 2, 3]);
    }
}
