//! What a job's calls at the gate ask for together.

use std::collections::BTreeMap;

use watchdog_ebpf::{Call, Place};

use crate::model::Ask;

/// The ranks of one job often each fill the same range of a file, which takes the room only once.
pub fn of<'a>(calls: impl Iterator<Item = &'a Call>) -> Ask {
    let (mut separate, mut shared) = (Vec::new(), BTreeMap::new());
    for Call { place, growth, .. } in calls {
        if *place == Place::UNSHARED {
            separate.push(growth);
        } else {
            let largest = shared.entry(place).or_insert(growth);
            *largest = std::cmp::max_by_key(*largest, growth, |it| it.at_most);
        }
    }
    separate.into_iter().chain(shared.into_values()).fold(Ask::default(), |sum, growth| Ask {
        at_least: sum.at_least + growth.at_least,
        at_most: sum.at_most + growth.at_most,
    })
}

#[cfg(test)]
mod tests {
    use watchdog_ebpf::{CallState, Growth, Target};

    use super::*;

    fn asked(calls: &[(Place, u64)]) -> u64 {
        let call = |&(place, length)| Call {
            state: CallState::HELD,
            job: 1,
            file: 1,
            length,
            place,
            growth: Growth::exactly(length),
            target: Target::NODE_MEMORY,
        };
        of(calls.iter().map(call).collect::<Vec<_>>().iter()).at_least
    }

    #[test]
    fn only_calls_on_the_same_range_count_once() {
        let at = |inode, offset| Place { inode, offset };
        assert_eq!(asked(&[(at(7, 0), 10), (at(7, 0), 30), (at(7, 0), 20)]), 30);
        assert_eq!(asked(&[(at(7, 0), 10), (at(7, 10), 10), (at(8, 0), 10)]), 30);
        assert_eq!(asked(&[(Place::UNSHARED, 10), (Place::UNSHARED, 10)]), 20);
    }
}
