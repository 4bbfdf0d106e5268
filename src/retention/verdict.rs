//! Which ready snapshots may go.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use jiff::tz::TimeZone;

use crate::attempt::State;
use crate::clock::Now;
use crate::history::{Data, Snapshot, Storage};
use crate::policy::{Policy, Rule};

pub struct Terms<'a> {
    pub policy: &'a Policy,
    pub zone: &'a TimeZone,
    pub now: Now,
}

/// What the caller wants done with one history.
#[derive(Clone, Copy, Debug)]
pub enum Treatment {
    /// The policy decides.
    Thin,
    KeepAll,
    DeleteAll,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict<'a> {
    /// With none, it goes.
    pub kept_by: Vec<Reason<'a>>,
    /// The indexes of the newer snapshots that must still be ready when it goes.
    pub replaced_by: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason<'a> {
    Rule(Rule),
    LastPassed,
    LastQuiesced,
    Held,
    BeingRestored,
    Managed(&'a str),
    Terminating,
    NotReady,
    Imported,
    UnknownData,
    Untreated,
}

/// A verdict on each of the snapshots of one namespace. `treat` is asked about each history, by its PVC's name and its
/// data. A group is in the history of each of its PVCs, and goes only if all of them let it.
pub fn judge<'a>(
    snapshots: &[Snapshot<'a>],
    terms: &Terms,
    treat: impl Fn(&str, Data) -> Treatment,
) -> Vec<Verdict<'a>> {
    let mut verdicts = vec![Verdict::default(); snapshots.len()];
    let mut histories = BTreeMap::<(&str, Data, Storage), Vec<usize>>::new();
    for (index, (snapshot, verdict)) in snapshots.iter().zip(&mut verdicts).enumerate() {
        verdict.kept_by.extend(snapshot.is_held.then_some(Reason::Held));
        verdict.kept_by.extend(snapshot.is_being_restored.then_some(Reason::BeingRestored));
        if let Some(reason) = why_uncounted(snapshot) {
            verdict.keep(reason);
            continue;
        }
        for source in &snapshot.sources {
            match source.data(snapshot.times) {
                Data::Unknown => verdict.keep(Reason::UnknownData),
                data => histories.entry((source.name, data, snapshot.storage)).or_default().push(index),
            }
        }
    }
    for ((name, data, _), members) in histories {
        match treat(name, data) {
            Treatment::Thin => thin(snapshots, &members, terms, &mut verdicts),
            Treatment::KeepAll => members.iter().for_each(|index| verdicts[*index].keep(Reason::Untreated)),
            Treatment::DeleteAll => {}
        }
    }
    verdicts
}

fn why_uncounted<'a>(snapshot: &Snapshot<'a>) -> Option<Reason<'a>> {
    match (snapshot.state, snapshot.manager) {
        (State::Terminating, _) => Some(Reason::Terminating),
        (_, Some(manager)) => Some(Reason::Managed(manager)),
        (State::BeingTaken | State::Failed, _) => Some(Reason::NotReady),
        (State::Ready, _) => snapshot.sources.is_empty().then_some(Reason::Imported),
    }
}

/// A snapshot stays if the policy keeps it by any clock, so what the right clock keeps always stays. It also stays if
/// the policy would keep it but for those in doubt: that were taken out of turn, that failed to verify, or both kinds.
fn thin(snapshots: &[Snapshot], members: &[usize], terms: &Terms, verdicts: &mut [Verdict]) {
    let Terms { policy, zone, now } = *terms;
    let counts = |snapshot: &Snapshot, (counts_failed, counts_out_of_turn)| {
        (counts_failed || snapshot.passed != Some(false)) && (counts_out_of_turn || !snapshot.times.is_out_of_turn(now))
    };
    let newest_that = |passed| {
        let tried = members.iter().filter(|index| snapshots[**index].passed == Some(passed));
        tried.map(|index| (snapshots[*index].times.created, *index)).max()
    };
    // Those that nobody has tried may be as bad as the one that failed.
    if let Some(((_, index), _)) = newest_that(true).zip(newest_that(false)).filter(|(good, bad)| good.0 <= bad.0) {
        verdicts[index].keep(Reason::LastPassed);
    }
    let mut seen = Vec::new();
    let doubts = [(true, true), (true, false), (false, true), (false, false)];
    for (clock, doubt) in (0..3).flat_map(|clock| doubts.map(|doubt| (clock, doubt))) {
        let counted = members.iter().filter(|index| counts(&snapshots[**index], doubt));
        let mut order = Vec::from_iter(counted.map(|index| (snapshots[*index].times.readings(now)[clock], *index)));
        order.sort_by_key(|(time, index)| {
            let times = snapshots[*index].times;
            Reverse((*time, times.slot, times.created, *index))
        });
        if order.is_empty() || seen.contains(&order) {
            continue;
        }
        let (times, newest) = (Vec::from_iter(order.iter().map(|(time, _)| *time)), order[0].1);
        let newest_quiesced = order.iter().map(|(_, index)| *index).find(|index| snapshots[*index].is_quiesced);
        for ((_, index), rules) in order.iter().zip(policy.apply(&times, zone, now.earliest)) {
            let verdict = &mut verdicts[*index];
            rules.into_iter().for_each(|rule| verdict.keep(Reason::Rule(rule)));
            if newest_quiesced == Some(*index) {
                verdict.keep(Reason::LastQuiesced);
            }
            for newer in newest_quiesced.filter(|_| snapshots[*index].is_quiesced).into_iter().chain([newest]) {
                if !verdict.replaced_by.contains(&newer) {
                    verdict.replaced_by.push(newer);
                }
            }
        }
        seen.push(order);
    }
}

impl<'a> Verdict<'a> {
    pub fn goes(&self) -> bool {
        self.kept_by.is_empty()
    }

    fn keep(&mut self, reason: Reason<'a>) {
        if !self.kept_by.contains(&reason) {
            self.kept_by.push(reason);
        }
    }
}

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Rule(rule) => rule.fmt(f),
            Reason::LastPassed => f.write_str("last to pass its verification"),
            Reason::LastQuiesced => f.write_str("newest that was quiesced"),
            Reason::Held => f.write_str("held"),
            Reason::BeingRestored => f.write_str("being restored"),
            Reason::Managed(manager) => f.write_str(manager),
            Reason::Terminating => f.write_str("already being deleted"),
            Reason::NotReady => f.write_str("not ready"),
            Reason::Imported => f.write_str("imported"),
            Reason::UnknownData => f.write_str("of an unknown volume"),
            Reason::Untreated => f.write_str("not subject to the rules"),
        }
    }
}
