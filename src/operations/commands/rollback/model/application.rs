//! Runs the swaps of a pod's two PVCs in lockstep, in every order, against the pod's StatefulSet and somebody who
//! starts that again. Any write may be lost, and the user may abort.
//!
//! The binder acts at once here, as the model of one swap has tried its every order. The checks look only at the
//! volumes, at what the pod has mounted, and at how the StatefulSet ends.

use super::super::lockstep::{self, Change, Progress, Round, Workload};
use super::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Application {
    members: [World; 2],
    set: StatefulSet,
    /// Sent, and not yet seen by the API server.
    request: Option<Change>,
    pod: Pod,
    has_seen_a_mix: bool,
    is_warned: bool,
    /// How often somebody may still start it.
    starts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct StatefulSet {
    wants_pod: bool,
    deletes_claims: bool,
    stop: Option<Progress>,
    is_disturbed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pod {
    None,
    Pending,
    Running,
}

/// A mistake that the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    EachSwapByItself,
    KeepsThePolicy,
    NeverStarts,
    SaysNothing,
}

impl Application {
    fn claims(&mut self) -> impl Iterator<Item = &mut Claim> {
        self.members.iter_mut().filter_map(|member| member.claim(&name("data")))
    }

    /// Lets the binder and the protection of claims in use do all that they can.
    fn settle(&mut self) {
        for member in &mut self.members {
            let is_mounted = |claim: &Claim| self.pod == Pod::Running && claim.name == name("data");
            member.api.claims.retain(|claim| !claim.is_terminating || is_mounted(claim));
            for volume in [OLD, NEW].repeat(3) {
                member.sync_volume(volume);
                member.api.claims.clone().iter().for_each(|claim| member.sync_claim(claim, volume));
            }
        }
    }

    fn apply(&mut self, change: Change, mistake: Option<Mistake>) {
        let set = &mut self.set;
        match change {
            Change::Stop => {
                (set.wants_pod, set.stop) = (false, Some(Progress::Stopped));
                set.deletes_claims = mistake == Some(Mistake::KeepsThePolicy);
            }
            Change::Start => {
                if mistake != Some(Mistake::NeverStarts) {
                    (set.wants_pod, set.deletes_claims) = (true, true);
                }
                set.stop = Some(Progress::Started);
            }
            Change::Release => set.stop = None,
            Change::DeleteStuckPods if self.pod == Pod::Pending => self.pod = Pod::None,
            Change::DeleteStuckPods | Change::AwaitPods => {}
        }
    }

    fn is_idle(&self) -> bool {
        self.request.is_none() && self.members.iter().all(|member| member.requests[0].is_none())
    }

    /// One round of the command.
    fn send(&mut self, model: &Model, mistake: Option<Mistake>) {
        let StatefulSet { wants_pod, deletes_claims, stop, is_disturbed } = self.set;
        let (has_pods, has_stuck_pods) = (self.pod != Pod::None, self.pod == Pod::Pending);
        let workload = [Workload {
            wants_pods: wants_pod,
            stop,
            is_observed: true,
            has_pods,
            has_stuck_pods,
            deletes_claims,
            has_surplus_pods: false,
        }];
        self.is_warned |= stop.is_some() && is_disturbed && mistake != Some(Mistake::SaysNothing);
        let is_open = |member: &&mut World| member.has_begun || !member.wants_abort;
        let open = self.members.iter_mut().filter(is_open).filter_map(|it| Some((model.record(it)?, it)));
        let mut open = Vec::from_iter(open);
        open.truncate(if mistake == Some(Mistake::EachSwapByItself) { 1 } else { 2 });
        match lockstep::next(&Vec::from_iter(open.iter().map(|(record, it)| (&**record, &it.api))), &workload) {
            Round::Workloads(changes) => self.request = changes.first().map(|(_, change)| *change),
            Round::Swaps(steps) => {
                for (at, step) in steps {
                    let (Step::Write(write), (record, member)) = (step, &mut open[at]) else { continue };
                    member.requests[0] = Some(Request { write, record: record.clone() });
                }
            }
            Round::Done => {}
        }
    }

    fn moves(&self, model: &Model, mistake: Option<Mistake>) -> Vec<(&'static str, Application)> {
        let mut all = Vec::new();
        let mut add = |what, change: &dyn Fn(&mut Application)| {
            let mut next = self.clone();
            change(&mut next);
            next.settle();
            next.request.take_if(|_| next.set != self.set);
            for (member, before) in next.members.iter_mut().zip(&self.members) {
                let is_outdated = member.requests[0].as_ref().is_some_and(|request| member.outdates(before, request));
                member.requests[0].take_if(|_| is_outdated);
            }
            all.extend((next != *self).then_some((what, next)));
        };
        if self.is_idle() {
            add("the command sends a round", &|next| next.send(model, mistake));
            // Once a member is done, it is too late.
            if self.members.iter().all(|it| !it.is_over()) && self.members.iter().any(|it| it.has_begun) {
                add("the user aborts", &|next| next.members.iter_mut().for_each(|it| it.wants_abort = true));
            }
        }
        if let Some(change) = self.request {
            add("a write to the set is lost", &|next| next.request = None);
            add("a write to the set lands", &|next| {
                next.request = None;
                next.apply(change, mistake);
            });
        }
        for (at, request) in self.members.iter().enumerate().filter_map(|(at, it)| Some((at, it.requests[0].as_ref()?)))
        {
            add("a write is lost", &|next| next.members[at].requests[0] = None);
            add("a write lands", &|next| {
                next.members[at].requests[0] = None;
                next.members[at].apply(request, None);
            });
        }
        if self.starts > 0 && !self.set.wants_pod {
            add("somebody starts it", &|next| {
                (next.starts, next.set.wants_pod, next.set.is_disturbed) = (next.starts - 1, true, true)
            });
        }
        add("the set's controller or the kubelet acts", &Application::run_pod);
        all
    }

    fn run_pod(&mut self) {
        match (self.set.wants_pod, self.pod) {
            (false, Pod::None) | (true, Pod::Running) => {}
            (false, _) => {
                self.pod = Pod::None;
                let deletes_claims = self.set.deletes_claims;
                self.claims().for_each(|claim| claim.is_terminating |= deletes_claims);
            }
            (true, Pod::None) => {
                self.members.iter_mut().for_each(|member| member.create(&name("data"), None, None, false));
                self.pod = Pod::Pending;
            }
            (true, Pod::Pending) => {
                let mounts = Vec::from_iter(self.claims().filter(|claim| claim.is_bound).map(|it| it.volume.clone()));
                let [first, second] = &mounts[..] else { return };
                (self.pod, self.has_seen_a_mix) = (Pod::Running, self.has_seen_a_mix || first != second);
                for (member, volume) in self.members.iter_mut().zip(&mounts) {
                    member.is_written |= volume.as_deref() == Some(NEW);
                }
            }
        }
    }

    fn is_over(&self) -> bool {
        self.is_idle() && self.members.iter().all(|it| it.is_over() || (it.wants_abort && !it.has_begun))
    }

    fn fault(&self) -> Option<String> {
        let volumes = self.members.each_ref().map(|it| it.api.claim(&name("data")).map(|claim| &claim.volume));
        let StatefulSet { wants_pod, deletes_claims, stop, is_disturbed } = self.set;
        let fault = match self.is_over() {
            _ if self.has_seen_a_mix && !is_disturbed => "the pod sees a mix",
            _ if !wants_pod && !deletes_claims && stop.is_none() => "it is stopped, and nothing says so",
            _ if !wants_pod && deletes_claims && self.pod != Pod::None => "scaling down deletes the PVCs",
            true if self.has_seen_a_mix && !self.is_warned => "the pod has seen a mix, and nobody is told",
            true if volumes[0] != volumes[1] => "the PVCs end at different times",
            true if !wants_pod || !deletes_claims || stop.is_some() => "the set does not end as it was",
            true => return self.members.iter().find_map(|member| member.harm().or_else(|| member.wrong_end())),
            false => return self.members.iter().find_map(World::harm),
        };
        Some(fault.into())
    }
}

fn check(source: Role, starts: u8, mistake: Option<Mistake>) -> Result<usize, String> {
    let (model, member) = Model::new(source, CALM, None);
    let start = Application {
        members: [member.clone(), member],
        set: StatefulSet { wants_pod: true, deletes_claims: true, stop: None, is_disturbed: false },
        request: None,
        pod: Pod::Running,
        has_seen_a_mix: false,
        is_warned: false,
        starts,
    };
    let goal = |world: &Application| (world.is_over(), world.members[0].wants_abort);
    explore(start, |world| world.moves(&model, mistake), Application::fault, goal)
}

#[test]
fn the_pod_never_sees_a_mix_and_the_set_ends_as_it_was() {
    for source in [Role::Scratch, Role::Kept] {
        println!("{} states", check(source, 0, None).unwrap_or_else(|fault| panic!("{fault}")));
    }
}

#[test]
fn a_set_that_somebody_starts_loses_nothing_and_is_reported() {
    println!("{} states", check(Role::Scratch, 1, None).unwrap_or_else(|fault| panic!("{fault}")));
}

#[test]
fn the_checks_notice_mistakes() {
    for (mistake, starts, fault) in [
        (Mistake::EachSwapByItself, 0, "the pod sees a mix"),
        (Mistake::KeepsThePolicy, 0, "scaling down deletes"),
        (Mistake::NeverStarts, 0, "nothing says so"),
        (Mistake::SaysNothing, 1, "nobody is told"),
    ] {
        let found = check(Role::Scratch, starts, Some(mistake)).expect_err("a mistaken plan passed");
        assert!(found.lines().next().unwrap().contains(fault), "{mistake:?}: {found}");
    }
}
