//! What a job's calls at the gate ask for together.
//!
//! The ranks of one job often each fill the same range of a file, which takes the room only once.

use std::collections::BTreeMap;
use std::ops::Range;

use watchdog_ebpf::{Call, Effect, Growth, Place};

use crate::model::{Ask, DiskUse, Sighting};

/// As the probes saw each call when it began.
pub fn of(calls: impl IntoIterator<Item = Call>) -> Ask {
    let (mut sum, mut shared) = (Ask::default(), BTreeMap::<_, Ask>::new());
    for Call { place, effect, growth, .. } in calls {
        if place == Place::UNSHARED || effect == Effect::APPENDS {
            sum += Ask { at_least: growth.at_least, at_most: growth.at_most };
            continue;
        }
        let largest = shared.entry(place).or_default();
        largest.at_least = largest.at_least.max(growth.at_least);
        // Writes through one descriptor all show the same place, but each moves it on.
        if effect == Effect::FILLS {
            largest.at_most = largest.at_most.max(growth.at_most);
        } else {
            sum.at_most += growth.at_most;
        }
    }
    shared.into_values().for_each(|ask| sum += ask);
    sum
}

/// Leaves out what each range has already: another rank may have filled it since, and the probes
/// cannot see where a file's blocks are.
pub fn checked(calls: impl IntoIterator<Item = Call>, walk: &DiskUse) -> Ask {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    calls.into_iter().for_each(|call| by_file.entry(call.place.number).or_default().push(call));
    let mut sum = Ask::default();
    for (number, calls) in by_file {
        sum += match walk.sighted.get(&number) {
            Some(Some(file)) => into_file(file, calls),
            // If the walk has not met the file, nothing of it has been counted.
            _ => of(calls),
        };
    }
    sum
}

fn into_file(file: &Sighting, mut calls: Vec<Call>) -> Ask {
    let mut size = file.extent.size;
    for call in calls.iter_mut().filter(|call| call.effect == Effect::APPENDS) {
        call.place.offset = size;
        size = size.saturating_add(call.length);
    }
    calls.sort_by_key(|call| call.place.offset);
    // Writes through one descriptor all show the same place, so only a lone one has a known range.
    let are_places_known = calls.windows(2).all(|pair| pair[0].place != pair[1].place);
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for call in &mut calls {
        let (range, Call { effect, growth, .. }) = (range_of(call), call);
        match ranges.last_mut().filter(|last| range.start <= last.end) {
            Some(last) => last.end = range.end.max(last.end),
            None => ranges.push(range.clone()),
        }
        if *effect == Effect::FILLS {
            growth.at_most = growth.at_most.min(filling(file, &range).at_most);
        } else if let Some(blocks) = file.blocks.as_ref().filter(|_| are_places_known) {
            growth.at_most = growth.at_most.min(uncovered(&range, &blocks.writable));
        }
    }
    let at_most = of(calls).at_most;
    let at_least = ranges.iter().map(|range| filling(file, range).at_least);
    Ask { at_least: at_least.sum::<u64>().min(at_most), at_most }
}

pub fn range_of(call: &Call) -> Range<u64> {
    call.place.offset..call.place.offset.saturating_add(call.length)
}

pub fn filling(file: &Sighting, range: &Range<u64>) -> Growth {
    match &file.blocks {
        Some(blocks) => Growth::exactly(uncovered(range, &blocks.allocated)),
        None => file.extent.fill(range.start, range.end - range.start),
    }
}

fn uncovered(range: &Range<u64>, covers: &[Range<u64>]) -> u64 {
    let overlap = |it: &Range<u64>| it.end.min(range.end).saturating_sub(it.start.max(range.start));
    (range.end - range.start).saturating_sub(covers.iter().map(overlap).sum())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use watchdog_ebpf::{CallState, Extent, Target};

    use super::*;
    use crate::model::Blocks;

    const FILE: u64 = 7;

    /// As the probes see it if the file seems empty.
    fn allocation(file: u64, offset: u64, length: u64) -> Call {
        Call {
            state: CallState::HELD,
            job: 1,
            file,
            length,
            place: Place { inode: file, number: file, offset },
            effect: Effect::FILLS,
            growth: Growth::exactly(length),
            target: Target::NODE_MEMORY,
        }
    }

    fn write(offset: u64, length: u64) -> Call {
        Call { effect: Effect::WRITES, ..allocation(FILE, offset, length) }
    }

    fn with_file(size: u64, on_disk: u64) -> DiskUse {
        with_blocks(size, on_disk, None)
    }

    fn with_blocks(size: u64, on_disk: u64, blocks: Option<Blocks>) -> DiskUse {
        let extent = Extent { size, on_disk, cached: 0 };
        let sighted = [(FILE, Some(Sighting { extent, blocks }))].into();
        DiskUse { sighted, ..DiskUse::default() }
    }

    fn between(at_least: u64, at_most: u64) -> Ask {
        Ask { at_least, at_most }
    }

    #[test]
    fn only_calls_on_the_same_range_count_once() {
        assert_eq!(of([10, 30, 20].map(|length| allocation(7, 0, length))), between(30, 30));
        let apart = [allocation(7, 0, 10), allocation(7, 10, 10), allocation(8, 0, 10)];
        assert_eq!(of(apart), between(30, 30));
        let private = Call { place: Place::UNSHARED, ..allocation(7, 0, 10) };
        assert_eq!(of([private; 2]), between(20, 20));
    }

    #[test]
    fn writes_to_one_place_may_each_add_their_length() {
        assert_eq!(of([write(0, 10); 3]), between(10, 30));
    }

    #[test]
    fn appends_each_add_their_length_whatever_their_position() {
        let appends = [Call { effect: Effect::APPENDS, ..write(0, 10) }; 3];
        assert_eq!(of(appends), between(30, 30));
        assert_eq!(checked(appends, &with_file(60, 60)), between(30, 30));
    }

    #[test]
    fn what_the_walk_found_is_not_asked_for_again() {
        let walk = &with_file(60, 60);
        assert_eq!(checked([allocation(FILE, 0, 61)], walk), between(1, 1));
        assert_eq!(checked([write(0, 60)], walk), between(0, 60));
    }

    #[test]
    fn a_call_needs_only_the_holes_in_its_range_and_the_blocks_that_it_replaces() {
        let blocks = Blocks { allocated: vec![0..40, 70..100], writable: vec![0..30, 70..100] };
        let walk = &with_blocks(100, 70, Some(blocks));
        assert_eq!(checked([write(0, 30)], walk), between(0, 0));
        assert_eq!(checked([write(20, 60)], walk), between(30, 40));
        assert_eq!(checked([allocation(FILE, 20, 60)], walk), between(30, 30));
    }

    #[test]
    fn a_call_on_a_file_that_the_walk_has_not_met_counts_in_full() {
        assert_eq!(checked([allocation(FILE + 1, 0, 50)], &with_file(60, 60)), between(50, 50));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_blocks_that_are_really_added_lie_between_the_bounds(
            mut blocks in prop::collection::vec(any::<bool>(), 0..40),
            ranges in prop::collection::vec((0..50_u64, 1..30_u64, any::<bool>()), 1..5),
        ) {
            let count = |blocks: &[bool]| blocks.iter().filter(|&&it| it).count() as u64;
            let before = count(&blocks);
            let found = with_file(blocks.len() as u64, before);
            blocks.resize(80, false);
            let calls = ranges.into_iter().map(|(offset, length, is_write)| {
                blocks[offset as usize..][..length as usize].fill(true);
                if is_write { write(offset, length) } else { allocation(FILE, offset, length) }
            });
            let ask = checked(calls, &found);
            let added = count(&blocks) - before;
            prop_assert!((ask.at_least..=ask.at_most).contains(&added), "{added}: {ask:?}");
        }
    }
}
