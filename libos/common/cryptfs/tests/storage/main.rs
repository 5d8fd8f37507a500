//! Linux is the oracle for the in-memory file system, which is the model for the volume over the image.

mod crashes;
mod full_disk;
mod interleaving;
mod keys;
mod kills;
mod model;
mod obstacles;
mod overlay;
mod salvage;
mod samples;
mod scale;
mod semantics;
mod shrinking;
mod small_commits;
mod snapshots;
mod support;
mod tampering;
mod transfers;
mod xattrs;
