//! One allocation for a value that many objects repeat.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};

pub struct Pool<T> {
    values: LazyLock<Mutex<HashSet<T>>>,
    /// Whether anything but the pool holds the value.
    is_used: fn(&T) -> bool,
}

impl<T: Clone + Eq + Hash> Pool<T> {
    pub const fn new(is_used: fn(&T) -> bool) -> Pool<T> {
        Pool { values: LazyLock::new(Mutex::default), is_used }
    }

    pub fn get<'a, Q>(&self, value: &'a Q) -> T
    where
        Q: Eq + Hash + ?Sized,
        T: Borrow<Q> + From<&'a Q>,
    {
        let mut values = self.values.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = values.get(value) {
            return known.clone();
        }
        if values.len() == values.capacity() {
            values.retain(self.is_used);
            // Room for as many again, so that this walk stays rare.
            let kept = values.len();
            values.reserve(kept);
        }
        let value = T::from(value);
        values.insert(value.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_used_and_dropped_later() {
        let pool = Pool::<Arc<str>>::new(|value| Arc::strong_count(value) > 1);
        let (used, unused) = (pool.get("used"), Arc::downgrade(&pool.get("unused")));
        (0..100).for_each(|other| drop(pool.get(other.to_string().as_str())));
        assert!(Arc::ptr_eq(&used, &pool.get("used")));
        assert_eq!(unused.upgrade(), None);
    }
}
