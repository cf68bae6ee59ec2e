//! XFS's loans. Sizes are in MiB.

use super::*;

fn space(free: u64) -> Space {
    Space { bytes: Level { total: 1000 << 20, free: free << 20 }, ..Space::default() }
}

fn xfs_with_a_reserve_of_100() -> Partition {
    let filesystem =
        Filesystem { path: "/".into(), device: 1, kind: FilesystemKind::Xfs, images: Vec::new() };
    let found = ExecuteDirectory { mount: MountId(1), filesystem, space: space(1000) };
    let mut partition = Partitions::of(vec![Ok(found)], &config::Disk::default()).list.remove(0);
    partition.reserve = Reserve(100 << 20);
    partition
}

/// On a kernel whose probes count nothing.
fn headroom_at(partition: &mut Partition, reported: u64) -> u64 {
    partition.take_reading(space(reported), PartitionCounts::default(), false);
    partition.level(Resource::Disk(0)).0.free >> 20
}

fn settle_at(partition: &mut Partition, free: u64) {
    partition.start_settling();
    partition.take_settling(Some(space(free)), 0, Instant::now());
}

#[test]
fn with_room_the_reported_figure_is_believed() {
    let partition = &mut xfs_with_a_reserve_of_100();
    assert_eq!([900, 400].map(|reported| headroom_at(partition, reported)), [900, 400]);
}

#[test]
fn a_tight_figure_is_believed_only_once_the_loans_are_taken_back() {
    let partition = &mut xfs_with_a_reserve_of_100();
    assert_eq!([400, 60].map(|reported| headroom_at(partition, reported)), [400, 400]);
    settle_at(partition, 137);
    assert_eq!(headroom_at(partition, 60), 137);
    assert!(partition.may_have_been_written_since(partition.settled.unwrap()));
    settle_at(partition, 90);
    assert_eq!(headroom_at(partition, 60), 90);
}

/// With 48 MiB free by the counts, and a loan out, after settlings that found each of `figures`.
fn counted_headroom_after(figures: &[u64]) -> (u64, Partition) {
    let mut partition = xfs_with_a_reserve_of_100();
    partition.take_reading(space(48), PartitionCounts::default(), true);
    figures.iter().for_each(|&free| settle_at(&mut partition, free));
    partition.take_reading(space(10), PartitionCounts::default(), true);
    (partition.level(Resource::Disk(0)).0.free >> 20, partition)
}

#[test]
fn a_loan_that_is_taken_during_a_settling_is_not_use() {
    let (headroom, partition) = counted_headroom_after(&[16]);
    assert_eq!(headroom, 48);
    assert!(partition.doubts_its_last_settling() && partition.settled.is_none());
    assert_eq!(counted_headroom_after(&[16, 16, 48, 16, 16]).0, 48);
}

#[test]
fn space_that_was_not_counted_is_use_once_the_settlings_agree() {
    let (headroom, partition) = counted_headroom_after(&[16, 16, 16]);
    assert_eq!(headroom, 16);
    assert!(!partition.doubts_its_last_settling() && partition.settled.is_some());
}
