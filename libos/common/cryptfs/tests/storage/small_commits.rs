//! A commit of few blocks syncs once, and its root's second copy says that it has.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::device::Event;
use crate::support::*;

/// A volume whose last commit is a small one, with the events of that commit. The events of the others are in the log.
fn after_small_commit(image: &BuiltImage) -> (Device, Vec<Event>) {
    let device = Device::default();
    device.state().log = Some(Vec::new());
    let mut fs = image.mount(&device);
    fs.put("file", b"old").unwrap();
    fs.sync().unwrap();
    let start = device.state().log.as_ref().unwrap().len();
    fs.put("file", b"new").unwrap();
    fs.sync().unwrap();
    let events = device.state().log.as_mut().unwrap().split_off(start);
    (device, events)
}

fn replayed(events: impl IntoIterator<Item = Event>) -> Device {
    let device = Device::default();
    events.into_iter().for_each(|event| device.state().apply(event));
    device
}

#[test]
fn the_last_commit_stands_if_any_write_before_the_sync_is_lost() {
    let image = BuiltImage::of(&[]);
    let (device, events) = after_small_commit(&image);
    let [writes @ .., Event::Sync, Event::Write(..)] = &events[..] else { panic!("it must sync once") };
    assert!(writes.len() >= 3 && writes.iter().all(|event| matches!(event, Event::Write(..))));
    let earlier = device.state().log.take().unwrap();
    for lost in 0..=writes.len() {
        let kept = writes.iter().enumerate().filter(|(index, _)| *index != lost).map(|(_, event)| event);
        let (device, expected) = (replayed(earlier.iter().chain(kept).cloned()), [b"old", b"new"][lost / writes.len()]);
        assert_eq!(image.under(read_volume(&device)).get("file").unwrap(), expected);
        let mut fs = image.mount(&device);
        assert_eq!(fs.get("file").unwrap(), expected);
        fs.put("other", b"data").unwrap();
        assert_sound(fs);
        assert_eq!(image.mount(&device).get("file").unwrap(), expected);
    }
}

#[test]
fn damage_to_a_finished_commit_is_not_taken_for_a_crash() {
    let image = BuiltImage::of(&[]);
    let (device, events) = after_small_commit(&image);
    let mut refusals = 0;
    let written = events.iter().filter_map(|event| if let Event::Write(at, _) = event { Some(*at) } else { None });
    let (roots, blocks): (Vec<_>, Vec<_>) = written.partition(|address| *address < 4);
    for addresses in blocks.iter().flat_map(|block| [[*block, *block], [*block, roots[0]], [*block, roots[1]]]) {
        let damaged = Device::holding(device.contents());
        addresses.into_iter().for_each(|address| damaged.state().blocks[address] = vec![0; BLOCK_SIZE].into());
        match open_volume(&damaged).and_then(|volume| image.under(volume).get("file")) {
            Ok(contents) => assert_eq!(contents, b"new"),
            Err(error) => {
                assert_eq!(error.errno, Errno::EIO);
                refusals += 1;
            }
        }
    }
    assert!(refusals >= 6);
}

#[test]
fn a_commit_over_a_torn_root_syncs_twice() {
    let image = BuiltImage::of(&[]);
    let (device, events) = after_small_commit(&image);
    let Some(Event::Write(second_copy, _)) = events.last() else { panic!("the second copy comes last") };
    device.state().blocks[second_copy ^ 2] = noise(1, BLOCK_SIZE).into();
    let mut fs = image.mount(&device);
    for expected in [2, 1, 1] {
        fs.put("file", b"newer").unwrap();
        device.take_counts();
        fs.sync().unwrap();
        assert_eq!(device.take_counts().syncs, expected);
    }
}

/// Linux goes on showing the writes that a failed sync has dropped, and the next sync succeeds without them.
#[test]
fn the_writes_that_a_failed_sync_dropped_are_made_again_before_anything_depends_on_them() {
    let image = BuiltImage::of(&[]);
    let (device, events) = after_small_commit(&image);
    let durable = device.state().log.take().unwrap();
    let visible = replayed(durable.iter().chain(&events[..events.len() - 2]).cloned());
    visible.state().log = Some(durable);
    let mut fs = image.mount(&visible);
    fs.put("other", b"data").unwrap();
    fs.sync().unwrap();

    let (log, mut rng) = (visible.state().log.take().unwrap(), Rng::with_seed(1));
    for cut in (log.len() - 2 * events.len()..=log.len()).flat_map(|cut| [cut; 20]) {
        let mut fs = image.mount(&Device::after_power_cut(&log[..cut], &mut rng));
        let contents = fs.get("file").unwrap();
        assert!(contents == b"new" || (contents == b"old" && cut < log.len()));
        assert_sound(fs);
    }
}

/// What one cut leaves in the roots' homes must not mislead the opener after the next.
#[test]
fn power_cuts_in_one_commit_after_another_lose_nothing_that_was_synced() {
    let (image, mut outcomes) = (BuiltImage::of(&[]), [0; 2]);
    for seed in 0..100 {
        let (mut rng, mut device, mut old) = (Rng::with_seed(seed), after_small_commit(&image).0, b"new".to_vec());
        for round in 0..20 {
            let stored = device.contents().into_iter().enumerate().map(|(at, block)| Event::Write(at, block));
            device.state().log = Some(stored.chain([Event::Sync]).collect());
            let (mut fs, new) = (image.mount(&device), noise(round, *rng.choice(&[100, 400_000]).unwrap()));
            fs.put("file", &new).unwrap();
            fs.sync().unwrap();
            let log = device.state().log.take().unwrap();
            let last_sync = log.iter().rposition(|event| matches!(event, Event::Sync)).unwrap();
            device = Device::after_power_cut(&log[..last_sync + usize::from(rng.u8(..5) == 0)], &mut rng);
            let found = image.mount(&device).get("file").unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(found == old || found == new, "seed {seed}, round {round}");
            outcomes[usize::from(found == new)] += 1;
            old = found;
        }
        assert_sound(image.mount(&device));
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}

#[test]
fn most_small_commits_leave_the_space_map_alone_and_each_opens() {
    let image = BuiltImage::of(&[]);
    let (device, _) = after_small_commit(&image);
    let (mut fs, mut rng, mut maps) = (image.mount(&device), Rng::with_seed(1), 0);
    fs.put("room", &noise(0, 4 << 20)).unwrap();
    fs.sync().unwrap();
    fs.put("room", b"").unwrap();
    for round in 0..300 {
        device.state().log = Some(Vec::new());
        fs.put(&format!("file{}", rng.u8(..100)), &noise(round, rng.usize(..20_000))).unwrap();
        fs.sync().unwrap();
        let events = device.state().log.take().unwrap();
        let has_map = events.iter().any(|event| matches!(event, Event::Write(4..8, _)));
        assert_eq!(version(&device), if has_map { 1 } else { 3 });
        maps += usize::from(has_map);
        assert_sound(image.mount(&Device::holding(device.contents())));
        if rng.u8(..20) == 0 {
            fs = image.mount(&device);
        }
    }
    assert!((2..30).contains(&maps), "{maps}");
}

#[test]
fn closing_leaves_the_first_version_unless_nothing_has_changed() {
    let image = BuiltImage::of(&[]);
    let (device, _) = after_small_commit(&image);
    image.mount(&device).close().unwrap();
    assert_eq!(version(&device), 3);
    let mut fs = image.mount(&device);
    fs.put("file", b"newer").unwrap();
    fs.sync().unwrap();
    fs.close().unwrap();
    assert_eq!(version(&device), 1);
    assert_sound(image.mount(&device));
}

#[test]
fn closing_makes_the_second_copy_durable() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    device.state().log = Some(Vec::new());
    let mut fs = image.mount(&device);
    for contents in [b"old", b"new"] {
        fs.put("file", contents).unwrap();
        fs.sync().unwrap();
    }
    let ends_in_sync = || matches!(device.state().log.as_ref().unwrap().last(), Some(Event::Sync));
    assert!(!ends_in_sync());
    fs.close().unwrap();
    assert!(ends_in_sync());
}
