//! Backlogs, played in virtual time through the real queues and plans. The model check leaves the queues out.
//!
//! Each test has a backlog of snapshots taken, and then of the same ones deleted long before the processes start.

mod lifecycles;
mod world;

use std::time::Duration;

use connection::RateLimit;
use snapshot_core::api::*;
use snapshot_core::drivers::longhorn;

use world::{Conditions, World};

const MEMBERS: usize = 3;
/// Longer than any backlog here takes.
const LIMIT: Duration = Duration::from_secs(4 * 3600);

#[derive(Clone, Copy)]
struct Backlog {
    family: Family,
    /// Of snapshots or groups.
    size: usize,
    namespaces: usize,
}

impl Backlog {
    fn of_snapshots(size: usize, namespaces: usize) -> Backlog {
        Backlog { family: Family::Single, size, namespaces }
    }

    fn of_groups(size: usize, namespaces: usize) -> Backlog {
        Backlog { family: Family::Group, size, namespaces }
    }

    /// Members included.
    fn snapshots(&self) -> usize {
        self.size * self.family.pick(1, 1 + MEMBERS)
    }

    fn id(&self, number: usize) -> Id {
        Kind::Snapshot(self.family).within(&format!("ns{}", number % self.namespaces).into(), format!("s{number}"))
    }

    /// Each has volumes of its own.
    fn add(&self, world: &mut World, number: usize) {
        let (id, driver, now) = (self.id(number), world.conditions.driver.clone(), world.now().wall);
        let names =
            Vec::from_iter((0..self.family.pick(1, MEMBERS)).map(|volume| Text::from(format!("v{number}-{volume}"))));
        for name in &names {
            let claim = Meta::new(Kind::Claim.within(&id.namespace, name.clone()), &[]);
            let volume = Volume {
                meta: Meta::new(Kind::Volume.named(name.clone()), &[]),
                csi: Some(CsiVolume { driver: driver.clone(), handle: name.clone() }),
                mode: None,
                claim: Some(Reference { id: claim.id.clone(), uid: None, version: None }),
                nodes: [].into(),
            };
            let (labels, phase) =
                ([("set".into(), id.name.clone())].into(), ClaimPhase::Bound { volume: name.clone() });
            world.cluster.create(volume.into(), now);
            world.cluster.create(Claim::new(claim, labels, phase).into(), now);
        }
        let of_set = Requirement { key: "set".into(), operator: Operator::In, values: vec![id.name.clone()] };
        let source = match self.family {
            Family::Single => SnapshotSource::Claim(names[0].clone()),
            Family::Group => SnapshotSource::Claims(Selector([of_set].into())),
        };
        let snapshot = Snapshot { class: Some("class".into()), ..Snapshot::new(Meta::new(id, &[]), source) };
        world.cluster.create(snapshot.into(), now);
    }

    /// With a class, and nothing else yet.
    fn world(&self, conditions: Conditions, policy: Policy, undelete_for: Option<&str>) -> World {
        let mut world = World::new(conditions);
        let (meta, driver) = (Meta::new(Kind::Class(self.family).named("class"), &[]), world.conditions.driver.clone());
        let (parameters, undelete_for) = (Parameters::new(), undelete_for.map(Text::from));
        let class = Class { meta, driver, policy, parameters, is_default: false, undelete_for };
        world.cluster.create(class.into(), world.now().wall);
        world
    }

    /// One more than the backlog is taken, and must outlast its deletion.
    fn taken(self, conditions: Conditions, undelete_for: Option<&str>) -> World {
        let mut world = self.world(conditions, Policy::Delete, undelete_for);
        (0..=self.size).for_each(|number| self.add(&mut world, number));
        self.run(&mut world, 14);
        let ready = world.cluster.all::<Snapshot>().filter(|snapshot| snapshot.is_ready());
        assert_eq!(ready.count(), Backlog { size: self.size + 1, ..self }.snapshots());
        assert_eq!(world.backend.cuts.len(), self.size + 1);
        world
    }

    fn delete(&self, world: &mut World) {
        for number in 0..self.size {
            world.cluster.delete(&self.id(number), world.now().wall);
        }
        world.tick += Duration::from_secs(60);
        self.run(world, 11);
    }

    fn drains(self, conditions: Conditions) {
        let mut world = self.taken(conditions, None);
        self.delete(&mut world);
        assert_eq!(world.cluster.all::<Snapshot>().count(), Backlog { size: 1, ..self }.snapshots());
        let kept = world.cluster.content_of(world.cluster.get(&self.id(self.size)).unwrap()).unwrap().handle();
        let held = world.backend.cuts.iter().filter(|(_, cut)| !cut.deleted).map(|(handle, _)| handle);
        assert_eq!(Vec::from_iter(held), Vec::from_iter(kept));
        assert!(world.traffic.stalest_consent <= Duration::from_secs(10), "{:?}", world.traffic);
    }

    /// Checks that the work ends steadily, within the rate limit, and at a cost that is linear in its size.
    fn run(&self, world: &mut World, most_requests_each: usize) {
        let (began, count) = (world.tick, self.snapshots());
        world.run(LIMIT);
        let (traffic, ends) = (&world.traffic, &world.ends);
        assert!(ends.len() >= count, "{} of {count} ended, after {traffic:?}", ends.len());
        let (quarter, all) = (ends[count / 4] - began, ends[count - 1] - began);
        println!("{count} snapshots: a quarter after {quarter:.0?}, all after {all:.0?}, {traffic:?}");
        // The event of a snapshot that still waits is renewed every ten minutes.
        let renewals = all.as_secs() as usize / 600;
        assert!(traffic.requests <= (most_requests_each + renewals) * count, "{traffic:?}");
        // A namespace is listed for what an earlier leader left there. Keys that come one by one share no list.
        assert!(traffic.lists <= 4 * self.namespaces + self.size, "{traffic:?}");
        assert!(quarter <= all * 3 / 5, "a quarter took {quarter:?} of {all:?}");
        if let Some(RateLimit { qps, burst }) = world.conditions.rate_limit {
            let allowed = (qps * (world.tick - began).as_secs_f64()) as usize + burst as usize + 1;
            assert!(traffic.requests <= allowed * (1 + usize::from(world.conditions.has_sidecar)), "{traffic:?}");
        }
    }
}

fn calm() -> Conditions {
    let (latency, call_time) = (Duration::from_millis(10), Duration::from_millis(50));
    Conditions { driver: "driver".into(), has_sidecar: false, rate_limit: None, latency, call_time }
}

fn rate_limited(qps: f64) -> Conditions {
    Conditions { rate_limit: Some(RateLimit { qps, burst: 10 }), ..calm() }
}

fn slow_api() -> Conditions {
    Conditions { latency: Duration::from_millis(500), ..calm() }
}

/// Each row is a test for one namespace, and one for a namespace each.
macro_rules! backlogs {
    ($($name:ident: $backlog:ident $size:literal, $conditions:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn in_one_namespace() {
                Backlog::$backlog($size, 1).drains($conditions)
            }

            #[test]
            fn in_many() {
                Backlog::$backlog($size, $size).drains($conditions)
            }
        }
    )*};
}

backlogs! {
    under_a_rate_limit: of_snapshots 1000, rate_limited(5.0);
    under_a_rate_limit_with_a_sidecar: of_snapshots 1000, Conditions { has_sidecar: true, ..rate_limited(5.0) };
    under_a_rate_slower_than_any_window: of_snapshots 30, rate_limited(0.05);
    with_a_slow_api_server: of_snapshots 5000, slow_api();
    with_replies_slower_than_any_window: of_snapshots 200, Conditions { latency: Duration::from_secs(12), ..calm() };
    with_a_busy_driver: of_snapshots 500, Conditions { call_time: Duration::from_secs(20), ..calm() };
    with_a_driver_that_copies_late: of_snapshots 1000, Conditions { driver: longhorn::DRIVER.into(), ..rate_limited(5.0) };
    of_groups_under_a_rate_limit: of_groups 250, rate_limited(5.0);
    of_groups_with_a_slow_api_server: of_groups 250, slow_api();
}

#[test]
fn a_full_bin_is_quiet_and_its_expiry_delays_no_new_snapshot() {
    let backlog = Backlog::of_snapshots(1000, 1);
    let mut world = backlog.taken(rate_limited(20.0), Some("1d"));
    let end = world.tick + Duration::from_secs(24 * 3600);
    let held = |world: &World| world.backend.cuts.values().filter(|cut| !cut.deleted).count();
    backlog.delete(&mut world);

    // A start over the bin, and all but the last seconds of its period.
    world.run(end - Duration::from_secs(2) - world.tick);
    assert_eq!((world.traffic.requests, held(&world)), (0, 1001));

    world.resume(Duration::from_secs(30));
    let asked = world.tick;
    backlog.add(&mut world, 1001);
    world.resume(LIMIT);
    assert!(world.ends[0] - asked < Duration::from_secs(2), "{:?}", world.ends[0] - asked);
    assert_eq!((held(&world), world.cluster.all::<Content>().count()), (2, 2));
    assert!(world.traffic.requests <= 7 * 1000, "{:?}", world.traffic);
}
