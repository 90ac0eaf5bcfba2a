use std::io;

use super::*;

/// The header, then the rows.
fn try_read(name: &str, input: impl Read) -> Result<Vec<Vec<String>>, EachError> {
    let reader = Reader::new(name, input)?;
    [Ok(reader.columns().to_vec())].into_iter().chain(reader).collect()
}

fn read(name: &str, text: &str) -> Vec<Vec<String>> {
    try_read(name, text.as_bytes()).unwrap()
}

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(1).read(buffer)
    }
}

#[test]
fn lines_stay_as_typed() {
    assert_eq!(read("list", "007\n\n \t\n a,\"b \r\n# c\rlast"), [["line"], ["007"], [" a,\"b "], ["# c"], ["last"]]);
}

#[test]
fn one_table_in_many_spellings() {
    for (name, text) in [
        ("t.csv", "id,file name\n007,\"é, \"\"x\"\"\"\n1.10,\n"),
        ("T.CSV", "\u{feff}\"id\",\"file name\"\r\n007,\"é, \"\"x\"\"\"\r\n\r\n,\r\n1.10,\"\""),
        ("t.csv", ";\r id ;file name \r007;é, \"x\"\r1.10;\r"),
        ("t.csv", "sep=:\nid:file name\n007:é, \"x\"\n1.10:\n"),
        ("t.csv", "id, file name\n007, \"é, \"\"x\"\"\"\n1.10, \n"),
        ("t.tsv", "id;file name;\n007;é, \"x\";\n1.10;;\n"),
        ("t.tsv", "id\tfile name\n007\té, \"x\"\n1.10\t\n"),
        ("t.jsonl", "{\"id\": \"007\", \"file name\": \"\\u00e9, \\\"x\\\"\"}\n\n{\"file name\":\"\",\"id\":1.10}"),
    ] {
        let marked = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big] {
            let expected = [["id", "file name"], ["007", "é, \"x\""], ["1.10", ""]];
            assert_eq!(try_read(name, bytes).unwrap(), expected, "{text:?}");
            assert_eq!(try_read(name, Trickle(bytes)).unwrap(), expected, "{text:?}");
        }
    }
}

#[test]
fn windows_1252_is_read_with_a_warning() {
    let mut reader = Reader::new("t.csv", &b"item;price\r\ntea;1\r\n\"caf\xe9\r\nnoir\";\x802\r\n"[..]).unwrap();
    let rows: Vec<_> = reader.by_ref().map(Result::unwrap).collect();
    assert_eq!(rows, [["tea", "1"], ["café\r\nnoir", "€2"]]);
    assert!(reader.warnings()[0].starts_with("t.csv:3: the line is not UTF-8"), "{:?}", reader.warnings());
}

#[test]
fn a_title_that_is_set_apart_is_passed_over() {
    for (title, line) in [
        ("Photos,,\n", 2),
        ("Photos of May\n\n", 3),
        ("sep=,\n\"Photos, May\",,\r\n,,\r\n", 4),
        ("Photos\nSaved by,Ada\n\n", 4),
    ] {
        let text = format!("{title}file,width,note\na,1,\"x\ny\"\nb,2,\n");
        assert_eq!(read("t.csv", &text), [["file", "width", "note"], ["a", "1", "x\ny"], ["b", "2", ""]], "{title}");
        let warnings = Reader::new("t.csv", text.as_bytes()).unwrap().warnings();
        assert!(warnings[0].starts_with(&format!("t.csv:{line}: this is read as the header")), "{warnings:?}");
    }
}

/// The header and the rows with a `/` between them, and the warnings.
fn read_wanting(text: &str, wanted: &str) -> Result<(String, String), EachError> {
    let reader = Reader::wanting("t.csv", text.as_bytes(), &|name| name.eq_ignore_ascii_case(wanted))?;
    let warnings = reader.warnings().concat();
    let rows = [Ok(reader.columns().to_vec())].into_iter().chain(reader).map(|row| Ok(row?.join("+")));
    Ok((rows.collect::<Result<Vec<_>, _>>()?.join("/"), warnings))
}

#[test]
fn the_names_that_are_wanted_tell_a_header_from_a_title() {
    for (text, line) in [
        ("Photos\nfiles,n\na,1\n", 2),
        ("Photos;\nfiles;n\na;1\n", 2),
        ("Photos\nfiles;n\na;1\n", 2),
        ("Photos\n\nfiles\tn\na\t1\n", 3),
        ("Photos, May, 2020\nfiles,n\na,1\n", 2),
        ("Files\n\nfiles,n\na,1\n", 3),
        ("Files;;\n;;\nfiles;n\na;1\n", 3),
    ] {
        let (table, warning) = read_wanting(text, "files").unwrap();
        assert_eq!(table, "files+n/a+1", "{text}");
        assert!(warning.starts_with(&format!("t.csv:{line}: this is read as the header")), "{warning}");
    }
}

#[test]
fn a_first_line_that_heads_a_table_stays_its_header() {
    for (text, wanted, rows, doubted) in [
        ("path,kind\na,text\nb,image\nc,text\n", "image", "path+kind/a+text/b+image/c+text", Some(3)),
        ("path,kind,\nb,image,\nc,,\n", "image", "path+kind/b+image/c+", Some(2)),
        ("Photos\nfile\na\n", "file", "Photos/file/a", Some(2)),
        ("name,kind\nage,int\nname,str\n", "name", "name+kind/age+int/name+str", None),
        ("colours\n\nred;blue\ngreen;black\n", "colours", "colours/red;blue/green;black", None),
        ("colours\n\nred;blue\ngreen;black\n", "other", "colours/red;blue/green;black", None),
    ] {
        let warning = doubted
            .map(|line| format!("t.csv:{line}: this is read as a row; if it is the header, remove what is above it"));
        assert_eq!(read_wanting(text, wanted).unwrap(), (rows.to_owned(), warning.unwrap_or_default()));
    }
}

#[test]
fn an_unclear_header_or_a_broken_row_above_a_wanted_name_is_refused() {
    for (text, cause) in [
        ("Files\n\nfiles\na\nb\n", "3: this may be the header under a title, or a row under the header in line 1"),
        ("Files, March\n\nfiles,n\na,1\n", "3: this may be the header"),
        ("Photos, May\nfiles;n;m,n\na;1;2,3\n", "2: this may be the header"),
        ("path,kind\na\nb,files\nc,text\n", "2: the row has 1 value"),
        ("path,kind\na,text\nb,files,x\n", "3: the row has 3 values"),
        ("files\n\nDoe, Jane\nRoe, Ann\n", "3: the row has 2 values"),
    ] {
        let error = read_wanting(text, "files").unwrap_err().to_string();
        assert!(error.starts_with(&format!("t.csv:{cause}")), "{error}");
    }
}

#[test]
fn quotes_in_tsv_are_text_unless_they_wrap_the_value() {
    assert_eq!(read("t.tsv", "a\tb\n\"x\" y\t\"1\t2\"\n")[1], ["\"x\" y", "1\t2"]);
}

#[test]
fn nested_json_is_its_own_text() {
    let rows = read("t.jsonl", r#"{"a": [1.0, {"b": "]"}], "c": null, "d": true, "e": 1e400}"#);
    assert_eq!(rows[1], [r#"[1.0, {"b": "]"}]"#, "null", "true", "1e400"]);
}

#[test]
fn random_tables_read_back() {
    let pieces = ["a", " ", ",", ";", "\t", "\"", "\n", "\r\n", "\r", "é", "\\"];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let mut value = || (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let rows: Vec<_> = (0..4).map(|_| vec![value(), value()]).collect();
        let quote = |value: &String| format!("\"{}\"", value.replace('"', "\"\""));
        let body: String = rows.iter().map(|row| format!("{},{}\r\n", quote(&row[0]), quote(&row[1]))).collect();
        assert_eq!(read("t.csv", &format!("x,y\n{body}"))[1..], rows);
    }
}

#[test]
fn a_refusal_gives_the_line_and_the_cause() {
    let cases: [(&[u8], &str); 20] = [
        (b"\n\n", "t.txt: the file has no rows"),
        (b"a,b\n", "t.csv: the file has no rows"),
        (b"a\r\nb\0\n", "t.txt:2: the line has a NUL"),
        (
            b"name\nDoe, Jane\nRoe, Ann\n",
            "t.csv:2: the row has 2 values and the header has 1; if the first line is a title",
        ),
        (b"a,b\n\"1\n\",2\n3\n", "t.csv:4: the row has 1 value and the header has 2"),
        (b"a,b\n1,2,3\n", "t.csv:2: the row has 3 values"),
        (b"a,b\n1,2\n3,\"4\n5,6\n", "t.csv:3: a quote opens"),
        (b"a,b\n1,\"2\n3,\"4\"\n", "t.csv:2: text follows a closing quote"),
        (b"a,b\n1,2\na,b\n", "t.csv:3: the row repeats the header"),
        (b"\na,a\n1,2\n", "t.csv:2: column \"a\" is repeated"),
        (b"a,,c\n1,2,3\n", "t.csv:1: column 2 has no name"),
        (b"a,\n1,2\n", "t.csv:2: the last value's column has no name"),
        (b"a-b,A B\n1,2\n", "t.csv:1: columns \"a-b\" and \"A B\" would both be MUSTER_PARAM_A_B"),
        (b"index\n1\n", "t.csv:1: a column is named \"index\""),
        (b"{\"a\":1}\n{\"b\":1}", "t.jsonl:2: the key \"b\" is not in the first row"),
        (b"{\"a\":1}\n{}", "t.jsonl:2: the key \"a\" is missing"),
        (b"{\"a\":1}\n{\"a\":1,\"a\":2}", "t.jsonl:2: the key \"a\" is repeated"),
        (b"{\"a\":1}\n{\"a\":", "t.jsonl:2: not valid JSON"),
        (b"[1]", "t.jsonl:1: not an object"),
        (b"{\"a\":\"\\u0000\"}", "t.jsonl:1: the value of \"a\" has a NUL"),
    ];
    for (bytes, start) in cases {
        let error = try_read(start.split(':').next().unwrap(), bytes).unwrap_err();
        assert!(error.to_string().starts_with(start) && !error.is_too_large(), "{start}: {error}");
    }
}

#[test]
fn a_row_without_end_is_refused() {
    let endless_line = try_read("t", io::repeat(b'x')).unwrap_err();
    let endless_quote = try_read("t.csv", b"a\n\"".chain(io::repeat(b'\n'))).unwrap_err();
    for error in [endless_line, endless_quote] {
        assert!(error.is_too_large() && error.to_string().contains("128 KiB"), "{error}");
    }
}

#[test]
fn the_row_after_the_last_that_fits_in_a_job_ends_the_reading() {
    let mut reader = Reader::new("t", &b"a\nb\nc\n"[..]).unwrap();
    reader.rows = limits::TASKS_IN_A_JOB - 1;
    assert!(reader.next().unwrap().is_ok());
    assert!(reader.next().unwrap().unwrap_err().is_too_large());
    assert!(reader.next().is_none());
}
