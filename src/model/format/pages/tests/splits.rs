//! Pages that outgrow their instance, with and without room for another.

use super::story::{Store, Story};
use super::*;

/// A small service, a large one and another small one share a page, which a read has shown.
fn one_page(random: &mut Rng) -> Story {
    let mut story = Story::new();
    for (number, count) in [(0, 2), (1, 20), (2, 2)] {
        story.set(name(number), Some(bulky(random, count)));
    }
    story.settle(random);
    assert_eq!(story.store.len(), 1);
    story
}

fn grow(story: &mut Story, random: &mut Rng, more: usize) {
    let mut export = bulky(random, more);
    export
        .targets
        .extend(story.wanted[&name(1)].targets.clone());
    story.set(name(1), Some(export));
}

/// What a reader finds that knows no earlier page.
fn fresh(store: &Store) -> Cover {
    let mut cover = Cover::default();
    for page in store.values() {
        cover.merge(&instance(page));
    }
    cover
}

/// Writes up to `count` times. At each step the stored pages have every key.
fn write_without_a_gap(story: &mut Story, random: &mut Rng, count: usize) {
    for _ in 0..count {
        if !story.write(random, true) {
            // A page that was split waits for a read to show the new ones.
            story.read_back(&story.store.clone());
        }
        let mut at = Key::all().start;
        for (keys, _) in fresh(&story.store).pieces() {
            assert_eq!(std::mem::replace(&mut at, keys.end), keys.start);
        }
        assert_eq!(at, Key::all().end);
    }
}

/// The large service alone lacks endpoints, and the book knows how many.
fn assert_only_the_large_one_is_short(story: &Story) {
    let cover = fresh(&story.store);
    for (service, wanted) in &story.wanted {
        let found = cover.find(service, 0).targets;
        assert!(found.iter().all(|target| wanted.targets.contains(target)));
        let lacking = wanted.targets.len() - found.len();
        assert_eq!(lacking > 0, *service == name(1), "{service}");
        assert_eq!(
            story.book.missing(service),
            (lacking > 0).then_some(lacking)
        );
    }
}

#[test]
fn a_split_writes_the_new_pages_before_the_old_one_shrinks() {
    for_seeds(5, |random| {
        let mut story = one_page(random);
        let (id, old) = story.store.clone().pop_first().unwrap();
        grow(&mut story, random, 200);
        write_without_a_gap(&mut story, random, 3);
        assert!(story.store.len() > 1);
        assert_eq!(story.store[&id].attributes, old.attributes);
        write_without_a_gap(&mut story, random, 20);
        assert_ne!(story.store[&id].attributes, old.attributes);
        story.assert_holds_what_is_wanted(&fresh(&story.store));
    });
}

#[test]
fn a_new_leader_finishes_a_split_from_any_step() {
    for_seeds(15, |random| {
        let mut story = one_page(random);
        grow(&mut story, random, 200);
        let count = random.usize(1..6);
        write_without_a_gap(&mut story, random, count);
        story.new_leader(&story.store.clone());
        write_without_a_gap(&mut story, random, 20);
        story.settle(random);
        let cover = fresh(&story.store);
        story.assert_holds_what_is_wanted(&cover);
        assert_eq!(cover.pieces().count(), story.store.len());
    });
}

#[test]
fn at_the_quota_only_the_service_that_grew_is_cut_short_until_room_returns() {
    for_seeds(12, |random| {
        let mut story = one_page(random);
        story.quota = Some(random.usize(1..=3));
        grow(&mut story, random, 300);
        write_without_a_gap(&mut story, random, 40);
        assert_only_the_large_one_is_short(&story);

        for number in [0, 2] {
            story.set(name(number), Some(bulky(random, 2)));
        }
        story.book.try_more_room(story.now);
        write_without_a_gap(&mut story, random, 40);
        assert_only_the_large_one_is_short(&story);

        story.new_leader(&story.store.clone());
        write_without_a_gap(&mut story, random, 40);
        assert_only_the_large_one_is_short(&story);

        story.quota = None;
        story.book.try_more_room(story.now);
        write_without_a_gap(&mut story, random, 40);
        story.assert_holds_what_is_wanted(&fresh(&story.store));
        assert_eq!(story.book.cut_short().count(), 0);
    });
}

#[test]
fn a_service_that_is_cut_short_keeps_its_ready_endpoints_first() {
    let random = &mut Rng::with_seed(0);
    let mut story = one_page(random);
    story.quota = Some(1);
    let mut export = bulky(random, 200);
    for target in &mut export.targets[20..] {
        target.endpoint.ready = false;
    }
    story.set(name(1), Some(export));
    story.settle(random);
    assert_only_the_large_one_is_short(&story);
    let found = fresh(&story.store).find(&name(1), 0).targets;
    assert_eq!(found.iter().filter(|one| one.endpoint.ready).count(), 20);
}

#[test]
fn new_services_that_get_some_of_their_pages_take_nothing_from_the_one_after_them() {
    for_seeds(12, |random| {
        let mut story = Story::new();
        story.set(name(8), Some(bulky(random, 45)));
        story.settle(random);
        story.quota = Some(random.usize(2..=3));
        for number in 0..8 {
            story.set(name(number), Some(bulky(random, 25)));
        }
        for _ in 0..20 {
            write_without_a_gap(&mut story, random, 1);
            assert_eq!(fresh(&story.store).find(&name(8), 0).targets.len(), 45);
        }
        assert_eq!(Some(story.store.len()), story.quota);
    });
}

/// With some of these sizes the new service is split off, and fits in one page with its sparse neighbour.
#[test]
fn a_new_page_that_is_refused_takes_nothing_from_the_next_page() {
    for_seeds(40, |random| {
        let mut story = Story::new();
        let [first, new, last] = [38..50, 18..28, 10..18].map(|sizes| random.usize(sizes));
        story.set(name(0), Some(bulky(random, first)));
        for size in [32, last] {
            story.set(name(2), Some(bulky(random, size)));
            story.settle(random);
        }
        story.quota = Some(story.store.len());
        story.set(name(3), Some(bulky(random, new)));
        for _ in 0..10 {
            write_without_a_gap(&mut story, random, 1);
            assert_eq!(fresh(&story.store).find(&name(2), 0).targets.len(), last);
        }
    });
}
