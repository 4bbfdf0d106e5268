//! The promises that the model checks, and how one is found broken.

use crate::api::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    NoLoss,
    NoLeak,
    NoTheft,
    SourceHeld,
    Settles,
    SaysWhy,
    GoodGuest,
}

#[derive(Debug)]
pub struct Broken {
    pub promise: Promise,
    pub how: String,
}

pub type Verdict<T = ()> = Result<T, Broken>;

impl Promise {
    pub fn broken<T>(self, how: &str) -> Verdict<T> {
        Err(Broken { promise: self, how: how.into() })
    }

    pub fn demands(self, holds: bool, about: &Id, otherwise: &str) -> Verdict {
        if holds { Ok(()) } else { self.broken(&format!("{about}: {otherwise}")) }
    }
}
