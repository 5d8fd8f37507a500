//! What the targets in `libos/untrusted/cli/fuzz` call: any bytes give a result, or one line that says where the
//! mistake is.

use anyhow::Result;

use crate::bom::bill::Bill;
use crate::document::Document;
use crate::instance::SETTINGS_FILE;
use crate::settings::Settings;

pub fn settings(bytes: &[u8]) {
    check(SETTINGS_FILE, Settings::parse(bytes).map(drop));
}

pub fn bill(bytes: &[u8]) {
    let read = Document::yaml("bill", bytes).and_then(|document| {
        for step in Bill::read(&document)?.steps {
            let stays_in_root =
                step.destination.components().all(|part| matches!(part, std::path::Component::Normal(_)));
            assert!(stays_in_root, "{:?}", step.destination);
        }
        Ok(())
    });
    check("bill", read);
}

fn check(file: &str, result: Result<()>) {
    if let Err(message) = result.map_err(|error| format!("{error:#}")) {
        let line = message.split(':').nth(1).and_then(|line| line.parse::<usize>().ok());
        assert!(message.starts_with(file) && line.is_some() && !message.contains('\n'), "{message:?}");
    }
}
