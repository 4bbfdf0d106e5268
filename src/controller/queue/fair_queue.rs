//! A queue in which namespaces take turns, so that one's burst does not hold up another.

use std::collections::{HashMap, VecDeque};

use snapshot_core::api::Text;

/// Within a namespace, items go in the order in which they came.
pub struct FairQueue<T> {
    /// None is ever empty.
    namespaces: HashMap<Text, VecDeque<T>>,
    /// Whose turn it is, the next first.
    order: VecDeque<Text>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        FairQueue { namespaces: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> FairQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn has(&self, namespace: &Text) -> bool {
        self.namespaces.contains_key(namespace)
    }

    pub fn push(&mut self, namespace: &Text, item: T) {
        let items = self.namespaces.entry(namespace.clone()).or_insert_with(|| {
            self.order.push_back(namespace.clone());
            VecDeque::new()
        });
        items.push_back(item);
    }

    /// What `pop` would give.
    pub fn peek(&self, may_go: impl Fn(&Text, &T) -> bool) -> Option<&T> {
        self.front(&self.order[self.next_turn(may_go)?])
    }

    /// The front item of the first namespace that `may_go`, with that namespace. Those passed over keep their turn.
    pub fn pop(&mut self, may_go: impl Fn(&Text, &T) -> bool) -> Option<(Text, T)> {
        let namespace = self.order.remove(self.next_turn(may_go)?)?;
        let items = self.namespaces.get_mut(&namespace)?;
        let item = items.pop_front()?;
        if items.is_empty() {
            self.namespaces.remove(&namespace);
        } else {
            self.order.push_back(namespace.clone());
        }
        Some((namespace, item))
    }

    fn next_turn(&self, may_go: impl Fn(&Text, &T) -> bool) -> Option<usize> {
        self.order.iter().position(|namespace| self.front(namespace).is_some_and(|item| may_go(namespace, item)))
    }

    fn front(&self, namespace: &Text) -> Option<&T> {
        self.namespaces.get(namespace)?.front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut FairQueue<u8>, may_go: fn(&Text, &u8) -> bool) -> Vec<u8> {
        std::iter::from_fn(|| queue.pop(may_go)).map(|(_, item)| item).collect()
    }

    #[test]
    fn a_latecomer_waits_for_one_of_a_burst_not_all() {
        let mut queue = FairQueue::default();
        (1..=3).for_each(|item| queue.push(&"burst".into(), item));
        queue.push(&"other".into(), 9);
        assert_eq!(drain(&mut queue, |_, _| true), [1, 9, 2, 3]);
    }

    #[test]
    fn a_namespace_that_must_wait_holds_up_no_other() {
        let mut queue = FairQueue::default();
        for (namespace, item) in [("slow", 1), ("other", 8), ("other", 9)] {
            queue.push(&namespace.into(), item);
        }
        assert_eq!(drain(&mut queue, |namespace, _| &**namespace != "slow"), [8, 9]);
        assert_eq!(drain(&mut queue, |_, _| true), [1]);
    }
}
