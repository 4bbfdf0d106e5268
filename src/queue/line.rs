//! A line in which namespaces take turns, so that one's burst does not hold up another.

use std::collections::{HashMap, VecDeque};

use crate::api::Text;

pub struct Line<T> {
    lanes: HashMap<Text, VecDeque<T>>,
    /// The namespaces whose lanes are not empty, the next first.
    order: VecDeque<Text>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Line { lanes: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> Line<T> {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push(&mut self, namespace: &Text, item: T) {
        let lane = self.lanes.entry(namespace.clone()).or_default();
        if lane.is_empty() {
            self.order.push_back(namespace.clone());
        }
        lane.push_back(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let namespace = self.order.pop_front()?;
        let lane = self.lanes.get_mut(&namespace)?;
        let item = lane.pop_front();
        if lane.is_empty() {
            self.lanes.remove(&namespace);
        } else {
            self.order.push_back(namespace);
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latecomer_waits_for_one_of_a_burst_not_all() {
        let mut line = Line::default();
        (1..=3).for_each(|item| line.push(&"burst".into(), item));
        line.push(&"other".into(), 9);
        assert_eq!(std::iter::from_fn(|| line.pop()).collect::<Vec<_>>(), [1, 9, 2, 3]);
    }
}
