//! The soak's mix of faults.

use std::time::Duration;

use fastrand::Rng;

use super::{Fault, Request, Verb};

/// One request in so many is spoilt.
const REQUESTS: u32 = 40;
/// One watch event in so many. A fault there also delays or loses the events behind it.
const EVENTS: u32 = 2000;
/// Leaves a busy API server most of the 34 s within which a write must land.
const LONGEST_DELAY: Duration = Duration::from_secs(3);

pub(super) fn fault(dice: &mut Rng, request: &Request) -> Option<Fault> {
    let is_event = request.verb == Verb::Event;
    if dice.u32(..if is_event { EVENTS } else { REQUESTS }) != 0 {
        return None;
    }
    // Mostly short, as races are.
    let delay = LONGEST_DELAY.mul_f64(dice.f64().powi(3));
    let status = [500, 502, 503, 504][dice.usize(..4)];
    if is_event {
        return dice.choice([Fault::Delay(delay), Fault::Delay(LONGEST_DELAY), Fault::Drop, Fault::Refuse(410)]);
    }
    if dice.u32(..100) == 0 {
        return Some(Fault::Throttle(1));
    }
    // Rare, as it stops every request on its connection for ten seconds or more.
    if dice.u32(..500) == 0 {
        return Some(Fault::Silence);
    }
    let denial = Fault::Deny([400, 403, 409, 409][dice.usize(..4)]);
    dice.choice([
        // A 401 is what a token gets between its revocation and the arrival of the next.
        if request.is_write() { denial } else { Fault::Refuse(401) },
        Fault::GoAway,
        Fault::RefuseStream,
        Fault::Refuse(status),
        Fault::Drop,
        Fault::Delay(delay),
        Fault::Straggle(delay),
        Fault::DropReply,
        Fault::FailReply(status),
        Fault::DelayReply(delay),
    ])
}
