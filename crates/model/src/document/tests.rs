use super::*;

fn read(text: impl AsRef<[u8]>) -> String {
    parse("file", text.as_ref()).unwrap().unwrap().to_json_text()
}

fn refusal(text: impl AsRef<[u8]>) -> (u64, String) {
    let error = parse("file", text.as_ref()).unwrap_err();
    (error.line.unwrap_or(0), error.cause)
}

#[test]
fn scalars_stay_as_typed() {
    assert_eq!(read("[007, 1.10, no, 1e3, ~, '5', !!str 6]"), r#"["007",1.10,"no",1e3,"~","5","6"]"#);
    assert_eq!(
        read("a:\nb: ~\nc: {d: , e}\nf: &f\ng:\n- \n- ~"),
        r#"{"a":"","b":"~","c":{"d":"","e":""},"f":"","g":["","~"]}"#
    );
}

#[test]
fn every_value_has_its_line() {
    for text in ["# note\na:\n  - x\n\n  - y\n", "\n{\"a\":\r\n[\"x\",\n\n\"y\"]}"] {
        let Value::Map(entries) = parse("file", text.as_bytes()).unwrap().unwrap().value else { panic!("not a map") };
        let Value::List(items) = &entries[0].node.value else { panic!("not a list") };
        assert_eq!([entries[0].line, items[0].line, items[1].line], [2, 3, 5]);
    }
}

#[test]
fn json_that_is_awkward_as_yaml_reads_right() {
    let long = "k".repeat(5000);
    let text = format!(
        "\t{{\n\t\"{long}\"\n:\t[\"\\ud83d\\ude00\\/\\\\\", \"\x7f\u{85}\u{fffe}\",-1.50E+3,{{}}],\"<<\":null}}"
    );
    assert_eq!(read(text), format!("{{\"{long}\":[\"😀/\\\\\",\"\x7f\u{85}\u{fffe}\",-1.50E+3,{{}}],\"<<\":null}}"));
}

#[test]
fn a_broken_json_file_is_not_taken_for_yaml() {
    let error = parse("job.json", b"[\"a\",\n// note\n\"b\"]").unwrap_err();
    assert_eq!((error.line, error.cause.as_str()), (Some(2), "not valid JSON: expected value"));
}

#[test]
fn files_from_windows_read_the_same() {
    let text = "\u{feff}a: é\r\nb: |\r\n  x\r\n  y\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &little, &big, b"a: \xe9\r\nb: |\r\n  x\r\n  y\r\n"] {
        assert_eq!(read(bytes), r#"{"a":"é","b":"x\ny\n"}"#);
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    assert_eq!(
        read("---\n- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {<<: [*a, *b], x: 3}\n---\n"),
        r#"[{"x":1,"y":1},{"y":2,"z":2},{"x":3,"y":1,"z":2}]"#
    );
}

#[test]
fn a_refusal_gives_the_line_and_the_cause() {
    let cases: [(&[u8], u64, &str); 14] = [
        (b"a: 1\nb: 2\na: 3", 3, "also on line 1"),
        (b"{\"a\": 1,\n\"a\": 2}", 2, "repeated"),
        (b"a: 1\n---\nb: 2", 3, "second document"),
        (b"a: 1\nb: {{index}}", 2, "quote it"),
        (b"a: 1\nb: {{index}}.txt", 2, "quote it"),
        (b"a: 1\nb: [echo, {{index}}]", 2, "quote it"),
        (b"a: 1\nb: [echo, out-{{index}}]", 2, "quote it"),
        (b"a: 1\nb: *.txt", 2, "quote it"),
        (b"a: ! grep x y", 1, "quote it"),
        (b"a: &a [*a]", 1, "alias"),
        (b"a: {<<: 1}", 1, "takes a map"),
        (b"\xef\xbb\xbfa: 1\nb: caf\xe9", 2, "UTF-8"),
        (b"a:\xc2\xa01\nb: 2", 2, "no-break space"),
        (b"a: 1\nb: x\0y", 2, "NUL"),
    ];
    for (text, line, cause) in cases {
        let found = refusal(text);
        assert!(found.0 == line && found.1.contains(cause), "{}: {found:?}", text.escape_ascii());
    }
}

#[test]
fn depth_is_limited_in_every_form() {
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert_eq!(read(nested(32)), nested(32));
    let through_an_alias = format!("- &a {}\n- [[*a]]", nested(30));
    for text in [nested(33), nested(400_000), "[".repeat(400_000), "- ".repeat(400_000), through_an_alias] {
        assert!(refusal(text).1.contains("32 levels"));
    }
}

#[test]
fn size_is_limited_also_with_aliases_expanded() {
    let mut laughs = "- &a0 []\n".to_owned();
    for level in 1..20 {
        laughs += &format!("- &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    }
    for text in [laughs, "#".repeat((1 << 20) + 1)] {
        let error = parse("file", text.as_bytes()).unwrap_err();
        assert!(error.too_large && error.cause.contains("1 MiB"), "{error:?}");
    }
}
