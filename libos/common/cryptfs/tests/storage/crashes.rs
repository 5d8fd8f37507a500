//! After a power cut at any write, the volume opens in a committed state that holds everything that was synced.

use fastrand::Rng;
use occlum_cryptfs::*;

use crate::support::device::Event;
use crate::support::ops::{Driver, Op, START};
use crate::support::snapshot::{Snapshot, snapshot};
use crate::support::*;

const WORKLOADS: u64 = 100;
const CUTS_PER_WORKLOAD: usize = 100;

/// A call of `sync`, with its place in the device's log and the state of the model.
struct Commit {
    start: usize,
    /// None if the process was killed first.
    end: Option<usize>,
    state: Snapshot,
}

/// The operations so far, with their times. None stands for a restart, which closes all files.
type History = Vec<(i64, Option<Op>)>;

fn replay(history: &History) -> Driver<MemoryFs> {
    let mut model = Driver::model();
    for (time, op) in history {
        NOW.set(*time);
        match op {
            Some(op) => drop(model.apply(op)),
            None => model.close_all(),
        }
    }
    model
}

/// Runs operations and commits. Some commits are killed part-way, which leaves their writes visible but not durable.
fn record(image: &BuiltImage, rng: &mut Rng) -> (Vec<Event>, Vec<Commit>) {
    let device = Device::default();
    device.state().log = Some(Vec::new());
    let position = || device.state().log.as_ref().unwrap().len();
    let (mut history, mut model, mut driver) = (History::new(), Driver::model(), Driver::new(image.mount(&device)));
    let mut commits = vec![Commit { start: 0, end: Some(0), state: snapshot(&mut model.fs).unwrap() }];
    let mut time = 1;
    for _ in 0..14 {
        let committed = history.len();
        for _ in 0..rng.usize(..25) {
            time += 1;
            NOW.set(time);
            let op = Op::random(rng, 80_000);
            assert!(driver.apply(&op) == model.apply(&op), "{op:?}");
            history.push((time, Some(op)));
        }
        let (start, state) = (position(), snapshot(&mut model.fs).unwrap());
        device.state().calls_left = (rng.u8(..3) == 0).then(|| rng.u64(..5));
        let end = driver.fs.sync_file(ROOT).ok().map(|()| position());
        if device.state().calls_left.take().is_some() {
            driver = Driver::new(image.mount(&device));
            let recovered = snapshot(&mut driver.fs).unwrap();
            if recovered != state {
                assert!(end.is_none(), "a finished commit was lost");
                history.truncate(committed);
            }
            history.push((time, None));
            model = replay(&history);
            assert!(recovered == snapshot(&mut model.fs).unwrap(), "a kill left a state that was never committed");
        }
        commits.push(Commit { start, end, state });
    }
    let log = device.state().log.take().unwrap();
    (log, commits)
}

#[test]
fn ten_thousand_power_cuts_lose_nothing_that_was_synced() {
    let image = BuiltImage::of(START);
    let (mut kept_commit_in_flight, mut lost_commit_in_flight) = (0, 0);
    for seed in 0..WORKLOADS {
        let mut rng = Rng::with_seed(seed);
        let (log, commits) = record(&image, &mut rng);
        let syncs: Vec<_> = (0..log.len()).filter(|index| matches!(log[*index], Event::Sync)).collect();
        for _ in 0..CUTS_PER_WORKLOAD {
            // Half of the cuts fall just before a sync, when the most is in flight.
            let cut = if rng.bool() { rng.usize(..=log.len()) } else { *rng.choice(&syncs).unwrap() };
            let device = Device::after_power_cut(&log[..cut], &mut rng);
            let volume = open_volume(&device).unwrap_or_else(|error| panic!("seed {seed}, cut {cut}: {error}"));
            let mut fs = image.under(volume);
            let state = snapshot(&mut fs).unwrap_or_else(|error| panic!("seed {seed}, cut {cut}: {error}"));

            let durable = commits.iter().rposition(|commit| commit.end.is_some_and(|end| end <= cut)).unwrap();
            let allowed: Vec<_> = commits[durable..].iter().filter(|commit| commit.start <= cut).collect();
            let found = allowed.iter().position(|commit| commit.state == state);
            assert!(found.is_some(), "seed {seed}, cut {cut}: the state is neither the last commit nor one under way");
            kept_commit_in_flight += usize::from(found != Some(0));
            lost_commit_in_flight += usize::from(allowed.last().unwrap().state != state);

            fs.put("after", b"the volume still works").unwrap();
            assert_sound(fs);
        }
    }
    assert!(kept_commit_in_flight > 500 && lost_commit_in_flight > 500, "both outcomes must be exercised");
}

#[test]
fn files_that_a_crash_left_open_are_reclaimed() {
    let (image, device) = (BuiltImage::of(&[]), Device::default());
    let mut fs = image.mount(&device);
    let unlinked = fs.put("file", &noise(1, 100_000)).unwrap();
    fs.open(unlinked);
    fs.remove("file").unwrap();
    let unnamed = fs.create_unnamed(&FILE).unwrap().ino;
    fs.write_all(unnamed, 0, &noise(2, 100_000)).unwrap();
    assert_eq!(assert_sound(fs).files, 3);

    let mut fs = image.mount(&device);
    fs.make("empty", &FILE).unwrap();
    let report = assert_sound(fs);
    assert_eq!((report.files, report.blocks), (2, 1));
}

#[test]
fn a_failed_sync_stops_all_writes_and_keeps_a_whole_commit() {
    let (small, large) = (noise(1, 100), noise(1, 500_000));
    // A small commit has written its root before it syncs.
    for (new, kept) in [(&large, &b"old"[..]), (&small, &small)] {
        let (image, device) = (BuiltImage::of(&[]), Device::default());
        let mut fs = image.mount(&device);
        fs.put("file", b"old").unwrap();
        fs.sync().unwrap();
        fs.put("file", new).unwrap();
        device.state().fail_syncs = true;
        assert_eq!(errno(fs.sync()), Some(Errno::EIO));

        device.state().fail_syncs = false;
        device.take_counts();
        assert_eq!(errno(fs.sync()), Some(Errno::EIO), "the host may have dropped the writes that it failed to sync");
        assert_eq!(errno(fs.put("other", b"")), Some(Errno::EIO));
        assert!(fs.statfs().unwrap().read_only);
        assert_eq!(device.take_counts().blocks_written, 0);
        assert_eq!(image.mount(&device).get("file").unwrap(), kept);
    }
}

#[test]
fn a_run_that_only_reads_never_writes() {
    let (image, device) = (BuiltImage::of(START), Device::default());
    let mut fs = image.mount(&device);
    snapshot(&mut fs).unwrap();
    fs.sync().unwrap();
    assert_eq!(device.take_counts(), device::Counts::default());

    fs.put("new", b"data").unwrap();
    fs.sync().unwrap();
    device.take_counts();
    let mut fs = image.mount(&device);
    assert_eq!(fs.get("new").unwrap(), b"data");
    fs.sync().unwrap();
    let counts = device.take_counts();
    assert_eq!((counts.blocks_written, counts.syncs), (0, 0));
    assert!(counts.calls <= 5, "{counts:?}");
}
