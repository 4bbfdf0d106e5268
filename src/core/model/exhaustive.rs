//! The small worlds that are searched in full.

use super::actions::UserAction::{self, *};
use super::actions::{FOREIGN, Target::*};
use super::explorer::*;
use super::is_deep;
use super::process::Program;
use super::world::{DIRECT, GroupApi, PAIR, Rules};
use crate::api::Family;
use crate::api::Policy;
use crate::api::names::CLAIM_AS_SOURCE;

const CLASS: UserAction = AddClass(Family::Single, Policy::Delete);
const BIN: UserAction = AnnotateClass(Family::Single, "1h");
const CLAIM: [UserAction; 2] = [AddClaim("a"), Bind("a")];
const TAKE: UserAction = Take("s", "a");
const DELETE: UserAction = Delete(Snapshot("s"));
/// As CDI goes about it: the claim that names the snapshot is deleted as soon as it is bound.
const CLONE: [UserAction; 5] =
    [Restore("r", Snapshot("s")), StartCopy("r"), FinishCopy("r"), Delete(Claim("r")), FinishBackendCopy("r")];

fn script(given: &[&[UserAction]], users: &[&[UserAction]]) -> Script {
    Script {
        rules: Rules::PLAIN,
        given: given.concat(),
        users: users.iter().map(|actions| actions.to_vec()).collect(),
        looking_for: None,
    }
}

fn with_claim(users: &[&[UserAction]]) -> Script {
    script(&[&[CLASS], &CLAIM], users)
}

fn with_snapshot(users: &[&[UserAction]]) -> Script {
    script(&[&[CLASS], &CLAIM, &[TAKE]], users)
}

fn with_bin(users: &[&[UserAction]]) -> Script {
    script(&[&[CLASS, BIN], &CLAIM, &[TAKE]], users)
}

fn with_group_bin(users: &[&[UserAction]]) -> Script {
    with_group_class(&[AnnotateClass(Family::Group, "1h"), TakeGroup("g")], users)
}

fn with_group_class(given: &[UserAction], users: &[&[UserAction]]) -> Script {
    script(&[&[AddClass(Family::Group, Policy::Delete)], &CLAIM, given], users)
}

impl Script {
    fn uploading(mut self) -> Script {
        self.rules.uploads = true;
        self
    }

    fn with_groups(mut self, groups: GroupApi) -> Script {
        self.rules.groups = groups;
        self
    }

    /// The driver copies after a claim is bound. Of the pair, only `seer` may see that.
    fn copying_late(mut self, seer: Program) -> Script {
        self.rules.see_copies = match seer {
            Program::Sidecar => &[Program::Direct, Program::Sidecar],
            _ => &[Program::Direct, Program::Controller],
        };
        self
    }

    fn with_skew(mut self, days: i8) -> Script {
        self.rules.skew = days;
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
    take_and_delete: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[TAKE, DELETE]]);
    delete_passes_the_finalizer: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_CRASH,
        with_claim(&[&[TAKE, BeginDelete(Snapshot("s")), EndDelete(Snapshot("s"))]]);
    slow_upload: direct NO_FAULT ONE_FAULT, pair - ONE_CRASH,
        with_claim(&[&[TAKE, DELETE]]).uploading();
    retain_class: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        script(&[&[AddClass(Family::Single, Policy::Retain)], &CLAIM], &[&[TAKE, DELETE, Delete(ContentOf("s"))]]);
    take_alone: direct ONE_FAULT TWO_FAILURES, pair ONE_FAILURE ONE_FAULT,
        with_claim(&[&[TAKE]]);
    standby_takes_over: direct STALE_STANDBY STALE_STANDBY, pair - -,
        take_alone();
    delete_alone: direct TWO_FAILURES TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        with_snapshot(&[&[DELETE]]);
    class_with_secret: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_CRASH,
        script(&[&[AddClassWithSecret], &CLAIM], &[&[TAKE, DELETE]]);
    class_replaced: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_claim(&[&[TAKE, Delete(Class(Family::Single)), CLASS]]);
    class_deleted_first: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_claim(&[&[TAKE, Delete(Class(Family::Single)), DELETE]]);
    class_comes_late: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&CLAIM], &[&[TakeWithDefaultClass("s", "a")], &[CLASS]]);
    claim_comes_late: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&[CLASS]], &[&[TAKE], &CLAIM]);
    claim_deleted: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[TAKE], &[Delete(Claim("a"))]]);
    claim_left_held: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_claim(&[&[AddFinalizer(Claim("a"), CLAIM_AS_SOURCE), TAKE]]);
    others_edit: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_CRASH,
        with_claim(&[&[TAKE, AddFinalizer(Snapshot("s"), FOREIGN)], &[AddFinalizer(Claim("a"), FOREIGN)]]);
    name_reused: direct ONE_FAULT ONE_FAULT, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[DELETE, TAKE]]);
    one_goes_as_one_comes: direct NO_FAULT ONE_CRASH, pair - -,
        with_claim(&[&[TAKE, DELETE, Take("t", "a")]]);
    two_of_one_claim: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_claim(&[&[TAKE, Take("t", "a")]]);
    retain_at_the_last_moment: direct ONE_FAULT TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[SetPolicy("s", Policy::Retain)], &[Delete(ContentOf("s"))], &[DELETE]]);
    restore: direct ONE_FAILURE ONE_FAULT, pair ONE_CRASH ONE_FAULT,
        with_snapshot(&[&[Restore("r", Snapshot("s")), StartCopy("r"), FinishCopy("r")], &[DELETE]]);
    copy_after_binding: direct ONE_FAILURE ONE_FAULT, pair ONE_CRASH ONE_FAILURE,
        with_snapshot(&[&CLONE, &[DELETE]]).copying_late(Program::Controller);
    copy_that_only_the_sidecar_sees: direct - -, pair NO_FAULT ONE_FAILURE,
        with_snapshot(&[&CLONE, &[DELETE]]).copying_late(Program::Sidecar);
    copy_of_a_member: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_class(&[TakeGroup("g"), Restore("r", Member("a")), StartCopy("r")], &[&[FinishCopy("r"), FinishBackendCopy("r")], &[Delete(Group("g"))]]).copying_late(Program::Controller);
    two_share_a_list: direct - ONE_SLOW_REPLY, pair - -,
        script(&[&[CLASS], &CLAIM, &[TAKE, Take("t", "a"), Restore("r", Snapshot("s")), StartCopy("r"), DELETE]], &[&[Delete(Snapshot("t"))], &[FinishCopy("r")]]).copying_late(Program::Controller);
    second_restore: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&[CLASS], &CLAIM, &[TAKE, Restore("r", Snapshot("s")), StartCopy("r")]], &[
        &[DELETE, Restore("q", Snapshot("s")), StartCopy("q")],
        &[FinishCopy("r")],
    ]);
    overlapping_restores: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_snapshot(&[
        &[Restore("r", Snapshot("s")), StartCopy("r"), Restore("q", Snapshot("s")), StartCopy("q"), FinishCopy("r")],
        &[DELETE],
    ]);
    restore_given_up: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_snapshot(&[&[DELETE], &[Restore("r", Snapshot("s")), Delete(Claim("r"))]]);
    restore_as_a_delete_passes: direct - ONE_CRASH, pair - -,
        with_claim(&[&[TAKE, BeginDelete(Snapshot("s")), Restore("r", Snapshot("s")), StartCopy("r"), EndDelete(Snapshot("s")), FinishCopy("r")]]);
    restore_of_an_upload: direct - ONE_CRASH, pair - -,
        with_claim(&[&[TAKE, Restore("r", Snapshot("s")), DELETE]]).uploading();
    forced_off_during_a_restore: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        script(&[&[CLASS], &CLAIM, &[TAKE, Restore("r", Snapshot("s")), StartCopy("r")]], &[
        &[DELETE, ForceOff(Snapshot("s")), Delete(ContentOf("s"))],
        &[FinishCopy("r")],
    ]);
    copied_content: direct ONE_FAILURE ONE_FAULT, pair NO_FAULT ONE_FAULT,
        script(&[&[CLASS]], &[&[ApplyForeignContent("s"), Delete(ContentOf("s")), SetPolicy("s", Policy::Retain)]]);
    orphan_condemned_by_hand: direct ONE_FAULT TWO_FAULTS, pair ONE_FAILURE ONE_FAULT,
        with_snapshot(&[&[Force(Snapshot("s")), Delete(ContentOf("s")), MarkStale("s")]]);
    etcd_restored: direct ONE_FAILURE STALE_STANDBY, pair NO_FAULT ONE_FAILURE,
        script(&[&[CLASS], &CLAIM, &[TAKE, SaveEtcd]], &[&[DELETE, RestoreEtcd]]);
    taken_after_etcd_is_restored: direct - ONE_CRASH, pair - -,
        script(&[&[CLASS], &CLAIM, &[SaveEtcd, TAKE]], &[&[RestoreEtcd, TAKE, DELETE]]);
    orphaned_content: direct ONE_FAULT TWO_FAULTS, pair ONE_FAILURE TWO_FAULTS,
        with_snapshot(&[&[Force(Snapshot("s")), Delete(ContentOf("s"))]]);
    orphan_shares_its_handle: direct ONE_FAULT TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_snapshot(&[&[Force(Snapshot("s")), CopyContent("s"), Delete(ContentOf("s"))]]);
    import: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_CRASH,
        script(&[], &[&[Offer("s", Policy::Delete)], &[Import("s", "s"), DELETE]]);
    import_withdrawn: direct ONE_FAULT TWO_FAULTS, pair ONE_FAILURE TWO_FAILURES,
        script(&[&[Offer("s", Policy::Delete)]], &[&[Import("s", "s")], &[Delete(ContentOf("s"))]]).without_lists();
    import_with_stale_mark: direct ONE_FAULT TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        script(&[&[Offer("s", Policy::Delete), MarkStale("s")]], &[&[Import("s", "s")]]);
    import_of_anothers: direct ONE_FAULT TWO_FAULTS, pair ONE_FAULT TWO_FAULTS,
        script(&[&[Offer("s", Policy::Retain), Import("s", "s")]], &[&[DELETE, Import("s", "s"), DELETE]]);
    copied_import: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        script(&[], &[&[Import("s", "s"), OfferBound("s")], &[DELETE]]);
    bin: direct ONE_FAULT TWO_FAILURES, pair ONE_FAILURE ONE_FAULT,
        with_bin(&[&[DELETE]]);
    bin_with_a_fast_clock: direct ONE_CRASH ONE_FAULT, pair - -,
        bin().with_skew(40);
    bin_with_a_slow_clock: direct ONE_CRASH ONE_FAULT, pair - -,
        bin().with_skew(-40);
    bin_emptied: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_bin(&[&[DELETE], &[Delete(ContentOf("s"))]]);
    bin_skipped: direct ONE_CRASH ONE_FAULT, pair - ONE_CRASH,
        with_bin(&[&[SkipBin(Snapshot("s")), DELETE]]);
    bin_comes_late_and_loses_its_class: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_snapshot(&[&[BIN, Delete(Class(Family::Single))], &[DELETE]]);
    bin_period_corrected: direct NO_FAULT ONE_FAILURE, pair - -,
        script(&[&[CLASS, AnnotateClass(Family::Single, "soon")], &CLAIM, &[TAKE]], &[&[DELETE, BIN]]);
    bin_policy_changed: direct NO_FAULT ONE_FAILURE, pair NO_FAULT ONE_CRASH,
        with_bin(&[&[DELETE], &[SetPolicy("s", Policy::Retain), SetPolicy("s", Policy::Delete)]]);
    bin_imported_by_hand: direct ONE_CRASH ONE_FAILURE, pair NO_FAULT ONE_CRASH,
        with_bin(&[&[DELETE, CopyContent("s")]]);
    leftover_of_a_content_that_another_keeps: direct NO_FAULT ONE_FAILURE, pair NO_FAULT ONE_CRASH,
        with_claim(&[&[TAKE, AddFinalizer(ContentOf("s"), FOREIGN), DELETE]]).copying_late(Program::Controller).without_lists();
    bin_during_a_copy: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_bin(&[&CLONE, &[DELETE]]).copying_late(Program::Controller);
    bin_etcd_restored: direct ONE_CRASH ONE_FAILURE, pair - ONE_CRASH,
        script(&[&[CLASS, BIN], &CLAIM, &[TAKE, SaveEtcd]], &[&[DELETE, RestoreEtcd]]);
    bin_of_a_group: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_bin(&[&[Delete(Group("g"))], &[Delete(Member("a"))]]);
    bin_of_a_group_emptied: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_bin(&[&[Delete(Group("g")), Delete(ContentOf("g"))]]);
    bin_of_a_group_retained: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_bin(&[&[Delete(Group("g")), SetPolicy("g", Policy::Retain)]]);
    group_gains_an_unbound_claim: direct NO_FAULT ONE_FAILURE, pair - -,
        with_group_class(&[], &[&[TakeGroup("g"), AddClaim("b")]]);
    group_of_one: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_class(&[], &[&[TakeGroup("g"), Delete(Group("g"))]]);
    group_delete_passes_the_finalizer: direct NO_FAULT ONE_FAILURE, pair - -,
        with_group_class(&[], &[&[TakeGroup("g"), BeginDelete(Group("g")), EndDelete(Group("g"))]]);
    group_uploads: direct NO_FAULT ONE_FAULT, pair - ONE_CRASH,
        with_group_class(&[], &[&[TakeGroup("g")]]).uploading();
    group_of_two: direct NO_FAULT ONE_CRASH, pair - -,
        with_group_class(&[AddClaim("b"), Bind("b")], &[&[TakeGroup("g")]]);
    group_loses_its_claim: direct NO_FAULT ONE_FAILURE, pair NO_FAULT ONE_CRASH,
        with_group_class(&[], &[&[TakeGroup("g")], &[Delete(Claim("a"))]]);
    group_retained: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[SetPolicy("g", Policy::Retain)], &[Delete(Group("g"))]]);
    group_from_v1beta1: direct NO_FAULT ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[EraseMemberList("g"), Delete(Group("g"))]]);
    group_imported: direct NO_FAULT ONE_FAILURE, pair NO_FAULT ONE_CRASH,
        script(&[&[OfferGroup("g", "m")]], &[&[ImportGroup("g"), Delete(Group("g"))], &[Import("m", "m")]]);
    member_deleted_first: direct ONE_FAILURE TWO_FAILURES, pair NO_FAULT ONE_FAULT,
        with_group_class(&[TakeGroup("g")], &[&[Delete(Member("a"))], &[Delete(Group("g"))]]);
    member_deleted_early: direct NO_FAULT ONE_CRASH, pair - -,
        with_group_class(&[], &[&[TakeGroup("g"), Delete(Member("a"))]]);
    member_restored: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[Restore("r", Member("a")), StartCopy("r"), FinishCopy("r")], &[Delete(Group("g"))]]);
    member_restored_twice: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_class(&[TakeGroup("g"), Restore("r", Member("a")), StartCopy("r")], &[
        &[Delete(Member("a")), Delete(Group("g")), Restore("q", Member("a")), StartCopy("q")],
        &[FinishCopy("r")],
    ]);
    member_disowned: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[RemoveOwners(Member("a"))], &[Delete(Group("g"))]]);
    group_forced_away: direct ONE_CRASH ONE_FAULT, pair NO_FAULT ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[RemoveOwners(Member("a"))], &[Force(Group("g")), Delete(ContentOf("g"))]]);
    group_etcd_restored: direct NO_FAULT ONE_FAILURE, pair - ONE_CRASH,
        with_group_class(&[TakeGroup("g"), SaveEtcd], &[&[Delete(Group("g")), RestoreEtcd]]);
    group_cut_before_etcd_is_restored: direct NO_FAULT NO_FAULT, pair - -,
        with_group_class(&[], &[&[TakeGroup("g"), SaveEtcd, RestoreEtcd]]);
    groups_not_known_yet: direct ONE_CRASH ONE_FAILURE, pair - ONE_CRASH,
        with_group_class(&[], &[&[TakeGroup("g")]]).with_groups(GroupApi::Slow);
    member_deleted_with_groups_unknown: direct ONE_CRASH ONE_FAULT, pair ONE_CRASH ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[Delete(Member("a"))]]).with_groups(GroupApi::Slow);
    member_deleted_with_groups_off: direct ONE_CRASH ONE_FAULT, pair ONE_CRASH ONE_FAILURE,
        with_group_class(&[TakeGroup("g")], &[&[Delete(Member("a")), Delete(Group("g"))]]).with_groups(GroupApi::Forbidden);
}
