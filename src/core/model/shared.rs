//! Copying and hashing worlds is most of a search's work, and a move changes only a part of one.

use std::cell::OnceCell;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

/// A value that is copied only when it changes, and hashed once per change.
#[derive(Clone, Default)]
pub struct Shared<T>(Rc<(T, OnceCell<u64>)>);

impl<T> Shared<T> {
    /// False only if the value is as it was when it was last hashed.
    pub fn has_changed(&self) -> bool {
        self.0.1.get().is_none()
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Shared(Rc::new((value, OnceCell::new())))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        let (value, fingerprint) = Rc::make_mut(&mut self.0);
        fingerprint.take();
        value
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(*self.0.1.get_or_init(|| fingerprint(&**self)));
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = Folding(0);
    value.hash(&mut hasher);
    hasher.finish()
}

/// A folded-multiply hash. Without optimisation, as in `make test`, the standard one is several times slower.
struct Folding(u64);

impl Hasher for Folding {
    fn write_u64(&mut self, word: u64) {
        let product = (self.0 ^ word ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write_u8(&mut self, word: u8) {
        self.write_u64(word as u64);
    }

    fn write(&mut self, mut bytes: &[u8]) {
        while let &[a, b, c, d, e, f, g, h, ref rest @ ..] = bytes {
            self.write_u64(u64::from_ne_bytes([a, b, c, d, e, f, g, h]));
            bytes = rest;
        }
        let mut tail = 1;
        while let &[byte, ref rest @ ..] = bytes {
            (tail, bytes) = (tail << 8 | byte as u64, rest);
        }
        self.write_u64(tail);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
