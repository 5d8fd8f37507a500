//! Exhaustive searches and seeded runs of the model, and layouts that must be refused.

mod model;

use std::collections::HashSet;

use model::host::{HOST, Host, LAYOUT, Region};
use model::{World, choices, xsk};
use occlum_abi::ring::Layout;
use occlum_ring::{Lengths, Ring};

/// The indices wrap around after their first step.
const START: u32 = u32::MAX;

/// Visits every state that `requests` requests can reach while at most `entries` pass through a ring of `length`.
/// Returns the number of states, and the reasons for which the enclave stopped.
fn search(is_hostile: bool, length: u32, requests: usize, entries: u32) -> (usize, HashSet<&'static str>) {
    let first = World::new(is_hostile, length, START);
    let (mut seen, mut frontier, mut reasons) = (HashSet::from([first.clone()]), vec![first], HashSet::new());
    while let Some(world) = frontier.pop() {
        choices::for_all(|| {
            let mut next = world.clone();
            match next.step(requests) {
                Err(violation) => drop(reasons.insert(violation.0)),
                Ok(()) if next.host.submitted.wrapping_sub(START) > entries || seen.contains(&next) => {}
                Ok(()) => {
                    seen.insert(next.clone());
                    frontier.push(next);
                }
            }
        });
        if !is_hostile {
            world.check_that_it_drains();
        }
    }
    println!("hostile: {is_hostile}, length {length}, {requests} requests, {entries} entries: {} states", seen.len());
    (seen.len(), reasons)
}

fn search_hostile(length: u32, requests: usize, entries: u32) {
    let (_, reasons) = search(true, length, requests, entries);
    assert_eq!(reasons.len(), 4, "both indices, a token and a buffer are each refused somewhere: {reasons:?}");
}

fn search_honest(length: u32, requests: usize, entries: u32) {
    let (states, reasons) = search(false, length, requests, entries);
    assert!(states > 100 && reasons.is_empty(), "{states} {reasons:?}");
}

#[test]
fn no_hostile_host_breaks_small_rings() {
    search_hostile(1, 2, 3);
    search_hostile(2, 2, 2);
}

#[test]
fn every_honest_host_gets_every_request_done() {
    search_honest(1, 2, 3);
    search_honest(2, 2, 3);
}

#[test]
#[ignore = "a larger search"]
fn the_same_with_more_entries() {
    search_hostile(2, 2, 4);
    search_honest(2, 2, 4);
}

#[test]
fn long_seeded_runs() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut bytes = [0; 2000];
    let completed: usize = (0..200)
        .map(|_| {
            random.fill(&mut bytes);
            model::play(&bytes)
        })
        .sum();
    assert!(completed > 2500, "the runs get somewhere: {completed}");
}

#[test]
fn a_layout_must_fit_its_memory() {
    let is_accepted = |change: fn(&mut Layout), length| {
        HOST.set(Host::new(true, 2, 0));
        let mut layout = LAYOUT;
        change(&mut layout);
        let areas = [Region::Control, Region::Submissions];
        Ring::<_, ()>::new(&layout, areas, Lengths { submissions: length, completions: 2 }, 0).is_ok()
    };
    assert!(is_accepted(|layout| layout.flags = 52, 2));
    assert!(!is_accepted(|_| {}, 4));
    let changes: [fn(&mut Layout); 8] = [
        |layout| layout.flags = 56,
        |layout| layout.submission_head = 2,
        |layout| layout.submission_tail = u32::MAX - 3,
        |layout| layout.completion_head = 1 << 31,
        |layout| layout.completion_tail = 55,
        |layout| layout.completions += 8,
        |layout| layout.completions -= 4,
        |layout| layout.completions = u32::MAX - 7,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert!(!is_accepted(change, 2), "change {index}");
    }
}

/// The same search for one direction of AF_XDP, while at most `lent` frames go to the host.
fn search_xsk(is_hostile: bool, receives: bool, length: u32, frames: u32, lent: u32) -> HashSet<&'static str> {
    let first = xsk::World::new(is_hostile, receives, length, frames, START);
    let (mut seen, mut frontier, mut reasons) = (HashSet::from([first.clone()]), vec![first], HashSet::new());
    while let Some(world) = frontier.pop() {
        choices::for_all(|| {
            let mut next = world.clone();
            match next.step() {
                Err(violation) => drop(reasons.insert(violation.0)),
                Ok(()) if next.host.given.wrapping_sub(START) > lent => {}
                Ok(()) => frontier.extend(seen.insert(next.clone()).then_some(next)),
            }
        });
        if !is_hostile {
            world.check_that_no_frame_is_lost();
        }
    }
    println!("hostile: {is_hostile}, receives: {receives}, length {length}, {frames} frames: {} states", seen.len());
    assert!(seen.len() > lent as usize);
    reasons
}

#[test]
fn no_host_breaks_small_rings_of_af_xdp() {
    for (receives, length, frames) in [true, false].map(|it| [(it, 1, 1), (it, 1, 2), (it, 2, 2), (it, 2, 3)]).concat()
    {
        let reasons = search_xsk(true, receives, length, frames, 7);
        assert_eq!(reasons.len(), 4, "both indices, a frame and its bounds are each refused somewhere: {reasons:?}");
        assert_eq!(search_xsk(false, receives, length, frames, 7), HashSet::new());
    }
}

#[test]
fn long_seeded_runs_of_af_xdp() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut bytes = [0; 2000];
    let given: u32 = (0..200)
        .map(|_| {
            random.fill(&mut bytes);
            xsk::play(&bytes)
        })
        .sum();
    assert!(given > 10_000, "the runs get somewhere: {given}");
}
