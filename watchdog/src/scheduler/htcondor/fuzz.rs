//! What must hold of HTCondor's output, whatever its bytes. `cargo xtask fuzz` searches for a breach.

use super::history::History;
use super::job_record::{self, JobRecord};
use super::slots::{self, Slot};
use super::traces::Traces;
use super::{ads, dump};
use crate::model::Resource;

#[cfg(feature = "fuzz")]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| read_in_every_way(bytes));

fn read_in_every_way(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(dump::parse(&text).values().all(|setting| !setting.value.contains('\n')));

    // The tool prints each value on one line, without tabs. The cells repeat to fill a row.
    let cells = text.split(['\t', '\n']);
    let row = |query: ads::Query| {
        let width = query.0.split_whitespace().count();
        let row = Vec::from_iter(cells.clone().cycle().take(width)).join("\t");
        let neighbour = vec!["7"; width].join("\t");
        let mut ads = Vec::from_iter(query.ads(&format!("{row}\n{neighbour}\n")));
        assert_eq!((ads.len(), ads.pop()), (2, query.ads(&neighbour).next()));
        ads.remove(0)
    };

    let slot = Slot::of(row(slots::QUERY));
    slots::provisions(slot.as_slice(), |_| "execute".into());
    if let Some(claim) = slot.and_then(|slot| slot.claim(&Traces::new(&[], &[], &[]))) {
        assert!(claim.cores > 0 && !claim.name.as_str().contains(char::is_control));
    }

    let job = JobRecord(row(job_record::QUERY));
    let mut history = History::default();
    (0..2).for_each(|_| history.add(&job));
    assert_eq!(history.owners.values().map(|owner| owner.jobs).sum::<u64>(), 2);
    for run in [Resource::Memory, Resource::Disk(0)].into_iter().flat_map(|it| job.run(it)) {
        assert!(!run.suggestion.to_string().contains(char::is_control));
    }
}

#[test]
fn the_fuzzers_seeds_are_read() {
    include_str!("../../../tests/fuzz-seeds.txt")
        .split("\n\n")
        .for_each(|seed| read_in_every_way(seed.as_bytes()));
}
