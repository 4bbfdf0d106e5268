//! Which snapshots of one volume to keep. The rules are those of restic's `forget`.

use std::fmt;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

use crate::clock::SKEW;
use crate::timetable::Timetable;

/// A snapshot stays if any rule keeps it. A count of zero keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub last: u32,
    pub hourly: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub yearly: u32,
    /// Measured back from the newest snapshot and not from now. The newest one before that window stays too: it is how
    /// the data stood when the window began, and all that there is after a long outage.
    pub within: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Last,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    Yearly,
    Within,
    /// A policy with no rule keeps everything.
    EmptyPolicy,
}

impl Policy {
    fn counts(&self) -> [(Rule, u32); 6] {
        [
            (Rule::Last, self.last),
            (Rule::Hourly, self.hourly),
            (Rule::Daily, self.daily),
            (Rule::Weekly, self.weekly),
            (Rule::Monthly, self.monthly),
            (Rule::Yearly, self.yearly),
        ]
    }

    pub fn is_empty(&self) -> bool {
        self.within.is_none() && self.counts().iter().all(|(_, count)| *count == 0)
    }

    /// For each of `newest_first`, the rules that keep it. Days and longer periods are those of `zone`.
    pub fn apply(&self, newest_first: &[Timestamp], zone: &TimeZone, now: Timestamp) -> Vec<Vec<Rule>> {
        if self.is_empty() {
            return vec![vec![Rule::EmptyPolicy]; newest_first.len()];
        }
        let mut kept_by = vec![Vec::new(); newest_first.len()];
        let local: Vec<_> = newest_first.iter().map(|time| zone.to_datetime(*time)).collect();
        for (rule, count) in self.counts() {
            // The oldest is kept while a count is not used up, so that a young history reaches as far back as it can.
            let stands_for_a_period = |&index: &usize| {
                index == 0 || index + 1 == local.len() || !rule.is_one_period(local[index - 1], local[index])
            };
            for index in (0..local.len()).filter(stands_for_a_period).take(count as usize) {
                kept_by[index].push(rule);
            }
        }
        if let Some(within) = self.within {
            // A time in the future is a wrong clock's, and must not age the others.
            let newest = newest_first.iter().find(|time| time.duration_since(now) <= SKEW);
            let start = newest.and_then(|newest| newest.to_zoned(zone.clone()).checked_sub(within).ok());
            let is_inside = |time: &Timestamp| start.as_ref().is_none_or(|start| *time > start.timestamp());
            let inside = newest_first.partition_point(is_inside);
            kept_by.iter_mut().take(inside + 1).for_each(|rules| rules.push(Rule::Within));
        }
        kept_by
    }

    /// How many snapshots stay once the timetable has run for long, counted only up to about `limit`.
    pub fn most_kept(&self, timetable: &Timetable, now: Timestamp, limit: usize) -> usize {
        let zone = &timetable.zone;
        let before = |time: Timestamp| timetable.latest(time.checked_sub(Span::new().seconds(1)).ok()?);
        // The newest slot of each period, with no need to go through all the slots between them.
        let newest_of_each = |rule: Rule| {
            let earlier = move |slot: &Timestamp| before(rule.start(slot.to_zoned(zone.clone())).ok()?.timestamp());
            std::iter::successors(timetable.latest(now), earlier).take(limit)
        };
        let counted = self.counts().into_iter().flat_map(|(rule, count)| newest_of_each(rule).take(count as usize));
        let mut slots: Vec<_> = counted.chain(newest_of_each(Rule::Last)).collect();
        slots.sort_unstable_by(|a, b| b.cmp(a));
        slots.dedup();
        self.apply(&slots, zone, now).iter().filter(|rules| !rules.is_empty()).count()
    }
}

impl Rule {
    /// Of the period that `time` is in.
    fn start(self, time: Zoned) -> Result<Zoned, jiff::Error> {
        match self {
            Rule::Hourly => time.with().minute(0).build(),
            Rule::Daily => time.start_of_day(),
            Rule::Weekly => time.checked_sub(Span::new().days(time.weekday().to_monday_zero_offset()))?.start_of_day(),
            Rule::Monthly => time.first_of_month()?.start_of_day(),
            Rule::Yearly => time.first_of_year()?.start_of_day(),
            Rule::Last | Rule::Within | Rule::EmptyPolicy => Ok(time),
        }
    }

    fn is_one_period(self, a: DateTime, b: DateTime) -> bool {
        let week = |time: DateTime| (time.iso_week_date().year(), time.iso_week_date().week());
        match self {
            Rule::Hourly => (a.date(), a.hour()) == (b.date(), b.hour()),
            Rule::Daily => a.date() == b.date(),
            Rule::Weekly => week(a) == week(b),
            Rule::Monthly => (a.year(), a.month()) == (b.year(), b.month()),
            Rule::Yearly => a.year() == b.year(),
            Rule::Last | Rule::Within | Rule::EmptyPolicy => false,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Rule::Last => "last",
            Rule::Hourly => "hourly",
            Rule::Daily => "daily",
            Rule::Weekly => "weekly",
            Rule::Monthly => "monthly",
            Rule::Yearly => "yearly",
            Rule::Within => "within",
            Rule::EmptyPolicy => "no rule is set",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::duration;

    /// The indexes that stay, of times in UTC.
    fn kept(policy: Policy, zone: &str, times: &[&str]) -> Vec<usize> {
        let times: Vec<_> = times.iter().map(|time| format!("{time}Z").parse().unwrap()).collect();
        let rules = policy.apply(&times, &crate::timetable::zone(zone).unwrap(), "2030-01-01T00:00Z".parse().unwrap());
        (0..times.len()).filter(|index| !rules[*index].is_empty()).collect()
    }

    #[test]
    fn days_are_the_zones_and_count_only_where_they_have_a_snapshot() {
        let times =
            ["2026-06-20T23:00", "2026-06-20T21:00", "2026-03-01T12:00", "2026-03-01T11:00", "2026-01-01T00:00"];
        assert_eq!(kept(Policy { daily: 2, ..Policy::default() }, "UTC", &times), [0, 2]);
        assert_eq!(kept(Policy { daily: 2, ..Policy::default() }, "Europe/Berlin", &times), [0, 1]);
        assert_eq!(kept(Policy { yearly: 2, ..Policy::default() }, "UTC", &times), [0, 4]);
        assert_eq!(kept(Policy::default(), "UTC", &times), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn rules_that_keep_the_same_snapshots_count_them_once() {
        let most = |line, policy: Policy| {
            policy.most_kept(&Timetable::new(line, TimeZone::UTC).unwrap(), "2026-06-10T12:30Z".parse().unwrap(), 250)
        };
        assert_eq!(most("@daily", Policy { hourly: 200, daily: 200, ..Policy::default() }), 200);
        assert_eq!(most("* * * * *", Policy { hourly: 24, daily: 7, yearly: 10, ..Policy::default() }), 24 + 5 + 9);
        assert_eq!(most("@hourly", Policy { within: duration("7d").ok(), ..Policy::default() }), 169);
        assert_eq!(most("@daily", Policy::default()), 250);
    }

    #[test]
    fn age_is_measured_from_the_newest_that_is_not_in_the_future() {
        let times =
            ["2040-01-01T00:00", "2026-03-31T12:00", "2026-02-28T12:01", "2026-02-28T12:00", "2026-02-28T11:59"];
        let within = |text| Policy { within: duration(text).ok(), ..Policy::default() };
        assert_eq!(kept(within("1mo"), "UTC", &times), [0, 1, 2, 3]);
        assert_eq!(kept(within("19000y"), "UTC", &times), [0, 1, 2, 3, 4]);
        assert_eq!(kept(within("1h"), "UTC", &times[..1]), [0]);
    }
}
