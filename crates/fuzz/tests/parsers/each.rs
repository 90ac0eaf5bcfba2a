//! The files that `each` names.

use std::io::{self, Read};

use muster_fuzz::{Case, assert_one_short_line, cases};
use muster_model::each::Reader;

const PIECES: &[&str] =
    &["a", "b", "7", " ", ",", ";", "|", "\t", "\"", "\n", "\r\n", "\r", "é", "\\", "\u{feff}", "💥", "{", "sep="];

/// Gives a few bytes at a time.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.1);
        self.0.read(&mut buffer[..most])
    }
}

/// The columns, and then the rows.
fn read(name: &str, input: impl Read) -> Result<Vec<Vec<String>>, String> {
    let reader = Reader::new(name, input).map_err(|error| error.to_string())?;
    let rows = [Ok(reader.columns().to_vec())].into_iter().chain(reader);
    rows.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

/// A table, and the name and the bytes of a file that holds it.
fn written(case: &mut Case) -> (Vec<Vec<String>>, &'static str, Vec<u8>) {
    let columns: Vec<_> = (0..case.u8(2..5)).map(|number| format!("column {number}")).collect();
    let mut table = vec![columns.clone()];
    for _ in 0..case.u8(1..6) {
        table.push(columns.iter().map(|_| case.text(PIECES, 5)).collect());
        // A row with nothing in it is skipped.
        table.last_mut().unwrap()[0].push('.');
    }
    let (name, separator) = case.pick(&[("t.csv", ","), ("t.csv", ";"), ("t.tsv", "\t"), ("t.jsonl", ", ")]);
    let cell = |(column, value): (&String, &String)| match name {
        "t.jsonl" => format!("\"{column}\": {}", serde_json::json!(value)),
        _ if value.contains([',', ';', '\t', '"', '\n', '\r', '\u{feff}']) => {
            format!("\"{}\"", value.replace('"', "\"\""))
        }
        _ => value.clone(),
    };
    let lines = table.iter().map(|row| columns.iter().zip(row).map(cell).collect::<Vec<_>>().join(separator));
    let lines: Vec<_> =
        if name == "t.jsonl" { lines.skip(1).map(|line| format!("{{{line}}}")).collect() } else { lines.collect() };
    let text = lines.join(case.pick(&["\n", "\r\n", "\r"])) + case.pick(&["", "\n", "\r\n\r\n"]);
    let bytes = match case.u8(..4) {
        0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => format!("\u{feff}{text}").into_bytes(),
        _ => text.into_bytes(),
    };
    (table, name, bytes)
}

#[test]
fn a_table_reads_back_from_every_format() {
    cases(500, |case| {
        let (table, name, bytes) = written(case);
        case.show(&bytes);
        assert_eq!(read(name, Trickle(&bytes, case.usize(1..40))), Ok(table));
    });
}

#[test]
fn any_file_gives_whole_rows_or_one_line_however_it_arrives() {
    cases(1000, |case| {
        let (_, name, mut bytes) = written(case);
        if case.u8(..8) == 0 {
            bytes.splice(..0, format!("sep={}\n", case.pick(PIECES)).into_bytes());
        }
        let (name, bytes) = (case.pick(&[name, name, name, "t.txt", "t.csv"]), case.mutated(&bytes, PIECES));
        // Rows that are not kept take no memory.
        case.parse(&bytes, (4 << 20, 0), || Reader::new(name, &bytes[..]).map(Iterator::count).ok());
        let whole = read(name, &bytes[..]);
        assert_eq!(read(name, Trickle(&bytes, case.usize(1..9))), whole);
        let Ok(table) = whole.map_err(assert_one_short_line) else { return };
        assert!(table.len() > 1 && table.iter().all(|row| row.len() == table[0].len() && !row.concat().contains('\0')));
    });
}
