use super::*;
use crate::api::{Labels, Node};

fn id() -> Id {
    Kind::Node.named("a")
}

fn node(uid: &str, version: Version) -> Object {
    Node { meta: Meta { uid: uid.into(), version, ..Meta::new(id(), &[]) }, labels: Labels::new() }.into()
}

fn held(cache: &Cache) -> Option<(Uid, Version)> {
    cache.object(&id()).map(|object| (object.meta().uid.clone(), object.meta().version))
}

#[test]
fn a_lagging_watch_does_not_undo_a_reply() {
    let mut cache = Cache::default();
    cache.put(node("new", 9));
    cache.apply_event(Kind::Node, WatchEvent::Changed(node("old", 3)));
    cache.apply_event(Kind::Node, WatchEvent::Deleted(node("old", 4).meta().clone()));
    cache.merge_list(&Kind::Node.everywhere(), 5, &[]);
    cache.apply_event(Kind::Node, WatchEvent::Changed(node("new", 8)));
    assert_eq!(held(&cache), Some(("new".into(), 9)));
}

#[test]
fn a_lagging_watch_does_not_bring_back_what_a_reply_showed_gone() {
    let mut cache = Cache::default();
    cache.put(node("a", 3));
    cache.mark_deleted(&id(), &"a".into());
    cache.apply_event(Kind::Node, WatchEvent::Changed(node("a", 4)));
    assert_eq!(held(&cache), None);
    cache.apply_event(Kind::Node, WatchEvent::Deleted(node("a", 5).meta().clone()));
    assert!(cache.tombstones.is_empty());
}

#[test]
fn a_late_reply_does_not_bring_back_what_the_watch_showed_gone() {
    for event in [WatchEvent::Deleted(node("a", 5).meta().clone()), WatchEvent::Listed(5, Vec::new())] {
        let mut cache = Cache::default();
        cache.put(node("a", 3));
        cache.apply_event(Kind::Node, event);
        cache.put(node("a", 4));
        assert_eq!((held(&cache), cache.tombstones.len()), (None, 0));
    }
}

#[test]
fn not_found_says_nothing_of_a_namesake_made_since() {
    let mut cache = Cache::default();
    cache.put(node("new", 9));
    assert_eq!(cache.mark_deleted(&id(), &"old".into()), None);
    assert_eq!(held(&cache), Some(("new".into(), 9)));
}

#[test]
fn a_watchs_list_takes_the_cache_back_in_time() {
    let mut cache = Cache::default();
    cache.put(node("a", 9));
    cache.mark_deleted(&id(), &"a".into());
    cache.apply_event(Kind::Node, WatchEvent::Page(vec![node("a", 3)]));
    cache.apply_event(Kind::Node, WatchEvent::Listed(4, [id()].into()));
    cache.apply_event(Kind::Node, WatchEvent::Changed(node("a", 5)));
    assert_eq!(held(&cache), Some(("a".into(), 5)));
    cache.apply_event(Kind::Node, WatchEvent::Listed(2, Vec::new()));
    assert_eq!(held(&cache), None);
}

#[test]
fn only_a_reply_from_the_past_contradicts_the_cache() {
    let mut cache = Cache::default();
    let contradicts =
        |cache: &Cache, replies: [Object; 3]| replies.map(|reply| cache.known(&id()).is_contradicted_by(&reply));
    cache.apply_event(Kind::Node, WatchEvent::Bookmark(5));
    assert_eq!(contradicts(&cache, [node("a", 4), node("a", 5), node("a", 6)]), [true, true, false]);
    cache.put(node("a", 7));
    assert_eq!(contradicts(&cache, [node("a", 6), node("b", 7), node("a", 7)]), [true, true, false]);
    cache.mark_deleted(&id(), &"a".into());
    assert_eq!(contradicts(&cache, [node("a", 7), node("a", 8), node("b", 8)]), [true, true, false]);
}
