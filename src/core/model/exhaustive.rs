//! The small worlds that are searched in full.

use super::actions::UserAction::{self, *};
use super::actions::{FOREIGN, Target::*};
use super::explorer::*;
use super::is_deep;
use super::world::{DIRECT, PAIR, Rules};
use crate::api::Family;
use crate::api::Policy;
use crate::api::names::{CLAIM_AS_SOURCE, PROVISIONER_RESTORING};
use crate::plan::Driver;

const CLASS: UserAction = AddClass(Family::Single, Policy::Delete);
const CLAIM: [UserAction; 2] = [AddClaim("a"), Bind("a")];
const TAKE: UserAction = Take("s", "a");
const DELETE: UserAction = Delete(Snapshot("s"));

fn script(given: &[&[UserAction]], users: &[&[UserAction]]) -> Script {
    let rules = Rules {
        programs: DIRECT,
        driver: Driver { lists: true, busy: false },
        uploads: false,
        tidy: true,
        sabotage: None,
    };
    Script { rules, given: given.concat(), users: users.iter().map(|actions| actions.to_vec()).collect() }
}

fn with_claim(users: &[&[UserAction]]) -> Script {
    script(&[&[CLASS], &CLAIM], users)
}

fn with_snapshot(users: &[&[UserAction]]) -> Script {
    script(&[&[CLASS], &CLAIM, &[TAKE]], users)
}

fn with_group_class(given: &[UserAction], users: &[&[UserAction]]) -> Script {
    script(&[&[AddClass(Family::Group, Policy::Delete)], &CLAIM, given], users)
}

impl Script {
    fn uploading(mut self) -> Script {
        self.rules.uploads = true;
        self
    }

    fn without_lists(mut self) -> Script {
        self.rules.driver.lists = false;
        self
    }
}

/// Declares each world as a function, and tests it in direct mode and as the pair. Each mode has two sets of faults:
/// for `make test` and for `make model`. A `-` leaves that run out, as too large.
macro_rules! worlds {
    ($($name:ident: direct $direct:tt $deep_direct:tt, pair $pair:tt $deep_pair:tt, $script:expr;)*) => {$(
        pub fn $name() -> Script {
            $script
        }

        mod $name {
            use super::*;

            worlds!(@test $name direct DIRECT $direct $deep_direct);
            worlds!(@test $name pair PAIR $pair $deep_pair);
        }
    )*};
    (@test $name:ident $mode:ident $programs:ident - -) => {};
    (@test $name:ident $mode:ident $programs:ident - $deep:ident) => {
        worlds!(@test $name $mode $programs $deep $deep ignore = "too large for make test; make model runs it");
    };
    (@test $name:ident $mode:ident $programs:ident $quick:ident $deep:ident $($attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $mode() {
            let mut script = $name();
            script.rules.programs = $programs;
            check(concat!(stringify!($name), " ", stringify!($mode)), &script, [$quick, $deep][usize::from(is_deep())]);
        }
    };
}

fn check(name: &str, script: &Script, faults: Faults) {
    match script.explore(faults) {
        Ok(states) => println!("{name}: {states} states"),
        Err(counterexample) => panic!("{name}: {}", counterexample.shortened()),
    }
}

worlds! {
    take_and_delete: direct ONE_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[TAKE, DELETE]]);
    delete_passes_the_finalizer: direct NO_FAULT ONE_FAULT, pair NO_FAULT NO_FAULT,
        with_claim(&[&[TAKE, BeginDelete(Snapshot("s")), EndDelete(Snapshot("s"))]]);
    slow_upload: direct NO_FAULT ONE_FAULT, pair - NO_FAULT,
        with_claim(&[&[TAKE, DELETE]]).uploading();
    retain_class: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        script(&[&[AddClass(Family::Single, Policy::Retain)], &CLAIM], &[&[TAKE, DELETE, Delete(ContentOf("s"))]]);
    take_alone: direct ONE_FAULT TWO_FAILURES, pair ONE_FAILURE ONE_FAULT,
        with_claim(&[&[TAKE]]);
    standby_takes_over: direct STALE_STANDBY STALE_STANDBY, pair - -,
        take_alone();
    delete_alone: direct TWO_FAILURES TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        with_snapshot(&[&[DELETE]]);
    class_with_secret: direct NO_FAULT ONE_FAULT, pair NO_FAULT NO_FAULT,
        script(&[&[AddClassWithSecret], &CLAIM], &[&[TAKE, DELETE]]);
    class_replaced: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        with_claim(&[&[TAKE, Delete(Class(Family::Single)), CLASS]]);
    class_deleted_first: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        with_claim(&[&[TAKE, Delete(Class(Family::Single)), DELETE]]);
    class_comes_late: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&CLAIM], &[&[TakeWithDefaultClass("s", "a")], &[CLASS]]);
    claim_comes_late: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&[CLASS]], &[&[TAKE], &CLAIM]);
    claim_deleted: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[TAKE], &[Delete(Claim("a"))]]);
    claim_left_held: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[AddFinalizer(Claim("a"), CLAIM_AS_SOURCE), TAKE]]);
    others_edit: direct NO_FAULT ONE_FAULT, pair NO_FAULT NO_FAULT,
        with_claim(&[&[TAKE, AddFinalizer(Snapshot("s"), FOREIGN)], &[AddFinalizer(Claim("a"), FOREIGN)]]);
    name_reused: direct ONE_FAULT ONE_FAULT, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[DELETE, TAKE]]);
    one_goes_as_one_comes: direct NO_FAULT NO_FAULT, pair - -,
        with_claim(&[&[TAKE, DELETE, Take("t", "a")]]);
    two_of_one_claim: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        with_claim(&[&[TAKE, Take("t", "a")]]);
    retain_at_the_last_moment: direct ONE_FAULT TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[SetPolicy("s", Policy::Retain)], &[Delete(ContentOf("s"))], &[DELETE]]);
    restore: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[Restore("r", Snapshot("s")), Bind("r")], &[DELETE]]);
    restore_of_an_upload: direct - NO_FAULT, pair - -,
        with_claim(&[&[TAKE, Restore("r", Snapshot("s")), DELETE]]).uploading();
    restore_with_finalizer: direct ONE_FAULT TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        with_snapshot(&[
        &[AddFinalizer(Snapshot("s"), PROVISIONER_RESTORING), RemoveFinalizer(Snapshot("s"), PROVISIONER_RESTORING)],
        &[DELETE],
    ]);
    orphaned_content: direct ONE_FAULT TWO_FAULTS, pair ONE_FAILURE TWO_FAULTS,
        with_snapshot(&[&[Force("s"), Delete(ContentOf("s"))]]);
    orphan_shares_its_handle: direct ONE_FAULT TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[Force("s"), CopyContent("s"), Delete(ContentOf("s"))]]);
    import: direct NO_FAULT ONE_FAULT, pair NO_FAULT NO_FAULT,
        script(&[], &[&[Offer("s", Policy::Delete)], &[Import("s", "s"), DELETE]]);
    import_withdrawn: direct ONE_FAULT TWO_FAULTS, pair ONE_FAILURE TWO_FAILURES,
        script(&[&[Offer("s", Policy::Delete)]], &[&[Import("s", "s")], &[Delete(ContentOf("s"))]]).without_lists();
    import_with_stale_mark: direct ONE_FAULT TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        script(&[&[Offer("s", Policy::Delete), MarkStale("s")]], &[&[Import("s", "s")]]);
    import_of_anothers: direct ONE_FAULT TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        script(&[&[Offer("s", Policy::Retain), Import("s", "s")]], &[&[DELETE, Import("s", "s"), DELETE]]);
    copied_import: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        script(&[], &[&[Import("s", "s"), OfferBound("s")], &[DELETE]]);
    group_of_one: direct NO_FAULT ONE_FAILURE, pair - NO_FAULT,
        with_group_class(&[], &[&[TakeGroup("g"), Delete(Group("g"))]]);
    group_delete_passes_the_finalizer: direct NO_FAULT ONE_FAILURE, pair - -,
        with_group_class(&[], &[&[TakeGroup("g"), BeginDelete(Group("g")), EndDelete(Group("g"))]]);
    group_uploads: direct NO_FAULT ONE_FAULT, pair - NO_FAULT,
        with_group_class(&[], &[&[TakeGroup("g")]]).uploading();
    group_of_two: direct NO_FAULT NO_FAULT, pair - -,
        with_group_class(&[AddClaim("b"), Bind("b")], &[&[TakeGroup("g")]]);
    group_loses_its_claim: direct NO_FAULT ONE_FAILURE, pair NO_FAULT NO_FAULT,
        with_group_class(&[], &[&[TakeGroup("g")], &[Delete(Claim("a"))]]);
    group_retained: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[SetPolicy("g", Policy::Retain)], &[Delete(Group("g"))]]);
    group_from_v1beta1: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[EraseMemberList("g"), Delete(Group("g"))]]);
    group_imported: direct NO_FAULT ONE_FAILURE, pair NO_FAULT NO_FAULT,
        script(&[&[OfferGroup("g", "m")]], &[&[ImportGroup("g"), Delete(Group("g"))], &[Import("m", "m")]]);
    member_deleted_first: direct ONE_FAILURE TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_group_class(&[TakeGroup("g")], &[&[Delete(Member("a"))], &[Delete(Group("g"))]]);
    member_restored: direct ONE_FAILURE TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_group_class(&[TakeGroup("g")], &[
        &[AddFinalizer(Member("a"), PROVISIONER_RESTORING), RemoveFinalizer(Member("a"), PROVISIONER_RESTORING)],
        &[Delete(Group("g"))],
    ]);
}
