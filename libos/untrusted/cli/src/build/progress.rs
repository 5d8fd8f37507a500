//! Progress bars. They appear only on a terminal, and vanish when dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn count(action: &'static str, total: usize) -> ProgressBar {
    start(ProgressBar::new(total as u64), action, "{spinner} {msg} [{bar:30}] {pos}/{len} ({elapsed})")
}

pub fn bytes(action: &'static str, total: u64) -> ProgressBar {
    start(ProgressBar::new(total), action, "{spinner} {msg} [{bar:30}] {bytes}/{total_bytes} ({eta} left)")
}

pub fn bytes_without_total(action: &'static str) -> ProgressBar {
    start(ProgressBar::no_length(), action, "{spinner} {msg} {bytes}")
}

pub fn spinner(action: &'static str) -> ProgressBar {
    start(ProgressBar::no_length(), action, "{spinner} {msg} ({elapsed})")
}

fn start(bar: ProgressBar, action: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar = bar.with_style(style).with_message(action).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
