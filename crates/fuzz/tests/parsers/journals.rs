//! Keepers' journals. The records are written here from the description of the format.

use std::{collections::BTreeMap, fs};

use muster_fuzz::{Case, assert_one_short_line, cases};
use muster_keeper::{
    journal::{Attempt, Contents, Flaw, Header},
    messages,
};
use muster_model::{AssignmentId, Resources};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

type Attempts = BTreeMap<AssignmentId, Attempt>;

fn body(record: &Value) -> Vec<u8> {
    let mut frame = Vec::new();
    messages::encode(record, &mut frame);
    frame.split_off(4)
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u32).to_be_bytes();
    [&length, &crc32fast::hash(&length).to_be_bytes(), &crc32fast::hash(body).to_be_bytes(), body].concat()
}

/// Each record's body, with the attempts that there are after it.
fn history(case: &mut Case) -> Vec<(Vec<u8>, Attempts)> {
    let start = [json!({"version": 1}), json!({"header": Header::default()})];
    let (mut history, mut attempts) = (start.map(|record| (body(&record), Attempts::new())).to_vec(), Attempts::new());
    for _ in 0..case.u8(..8) {
        let id = AssignmentId(case.u64(..4));
        let record = if attempts.remove(&id).is_some() {
            json!({"forgotten": [id]})
        } else {
            let (paths, ok_codes) = ([case.text(&["/", "é"], 9)], [case.u8(..)]);
            let attempt = json!({"id": id, "resources": Resources::default(), "ok_codes": ok_codes, "paths": paths});
            attempts.insert(id, serde_json::from_value(attempt.clone()).unwrap());
            json!({"started": attempt})
        };
        history.push((body(&record), attempts.clone()));
    }
    history
}

fn read(case: &mut Case, file: &NamedTempFile, bytes: &[u8]) -> (Attempts, Option<Flaw>) {
    fs::write(file, bytes).unwrap();
    let (contents, flaw) = case.parse(bytes, (4 << 20, 100), || Contents::read(file.path()));
    flaw.iter().for_each(assert_one_short_line);
    (contents.attempts, flaw)
}

#[test]
fn damage_gives_what_came_before_it_and_never_passes_for_a_whole_journal() {
    let file = NamedTempFile::new().unwrap();
    cases(500, |case| {
        let history = history(case);
        let records: Vec<_> = history.iter().map(|(body, _)| sealed(body)).collect();
        let mut bytes = records.concat();
        assert_eq!(read(case, &file, &bytes), (history.last().unwrap().1.clone(), None));

        let record = case.usize(1..records.len());
        let (at, before) =
            (records[..record].concat().len() + case.usize(..records[record].len()), &history[record - 1].1);
        assert_eq!(read(case, &file, &bytes[..at]), (before.clone(), (record == 1).then_some(Flaw::Damaged(0))));
        bytes[at] ^= case.u8(1..);
        assert_eq!(read(case, &file, &bytes), (before.clone(), Some(Flaw::Damaged(records[..record].concat().len()))));

        let bytes = case.mutated(&records.concat(), &[]);
        let (attempts, _) = read(case, &file, &bytes);
        assert!(attempts.iter().all(|(id, attempt)| history.iter().any(|(_, known)| known.get(id) == Some(attempt))));
    });
}

#[test]
fn nonsense_under_good_checksums_spoils_only_what_follows() {
    let file = NamedTempFile::new().unwrap();
    cases(500, |case| {
        let history = history(case);
        let good: Vec<_> = history.iter().flat_map(|(body, _)| sealed(body)).collect();
        let (last, _) = case.pick(&history);
        let bytes = [good, sealed(&case.mutated(&last, &[]))].concat();
        if let (attempts, Some(_)) = read(case, &file, &bytes) {
            assert_eq!(attempts, history.last().unwrap().1);
        }
    });
}
