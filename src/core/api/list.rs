//! The lists in records. Most are empty, or the same in thousands of objects.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::Text;
use super::pool::Pool;

/// An immutable slice that is one word wide, and cheap to copy. An empty one allocates nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct List<T>(Option<Arc<Box<[T]>>>);

impl List<Text> {
    /// One allocation for a list that many objects repeat, such as their finalizers.
    pub fn shared(items: &[Text]) -> List<Text> {
        static POOL: Pool<List<Text>> = Pool::new(|list| list.0.as_ref().is_some_and(|it| Arc::strong_count(it) > 1));
        POOL.get(items)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.as_deref().map_or(&[], |items| items)
    }
}

impl<T> Borrow<[T]> for List<T> {
    fn borrow(&self) -> &[T] {
        self
    }
}

/// As the slice, which `Borrow` demands.
impl<T: Hash> Hash for List<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.deref().hash(state)
    }
}

impl<T> Default for List<T> {
    fn default() -> List<T> {
        List(None)
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> List<T> {
        let items = Box::from_iter(items);
        List((!items.is_empty()).then(|| Arc::new(items)))
    }
}

impl<T, const N: usize> From<[T; N]> for List<T> {
    fn from(items: [T; N]) -> List<T> {
        List::from_iter(items)
    }
}

impl<T: Clone> From<&[T]> for List<T> {
    fn from(items: &[T]) -> List<T> {
        items.iter().cloned().collect()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(items: D) -> Result<List<T>, D::Error> {
        Vec::deserialize(items).map(List::from_iter)
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
