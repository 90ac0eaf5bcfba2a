//! One random change to some bytes.

use fastrand::Rng;

const LONGEST: usize = 64 << 10;
/// What lengths, offsets and decoders get wrong.
const AWKWARD: &[&[u8]] = &[
    b"\0",
    b"\xff",
    b"\r",
    b"\n",
    b"\x1b",
    b"\xc3",
    b"\xc3\xa9",
    b"\xc2\x85",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xf0\x9f\x92\xa5",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
];

pub fn change(random: &mut Rng, bytes: &mut Vec<u8>, words: &[&str]) {
    let start = random.usize(..=bytes.len());
    let longest = if random.bool() { 4 } else { 40 };
    let end = bytes.len().min(start + random.usize(1..=longest));
    let word = match random.choice(words) {
        Some(word) if random.u8(..4) > 0 => word.as_bytes(),
        _ => AWKWARD[random.usize(..AWKWARD.len())],
    };
    let (range, with) = match random.u8(..16) {
        0 | 1 => (start..end, Vec::new()),
        2 => (start..bytes.len(), Vec::new()),
        3 | 4 => (start..end.min(start + 1), vec![bytes.get(start).unwrap_or(&0) ^ (1 << random.u8(..8))]),
        5 | 6 => (start..start, word.to_vec()),
        7 | 8 => (start..bytes.len().min(start + word.len()), word.to_vec()),
        9 => {
            let to = random.usize(..=bytes.len());
            (to..to, bytes[start..end].to_vec())
        }
        // Depth, and work that grows with the square.
        10 => (start..start, if random.bool() { word } else { &bytes[start..end] }.repeat(1 << random.u8(..12))),
        // A whole name or number, so that the syntax around it stays good.
        _ => {
            let is_outside = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"._-/".contains(byte);
            let first = bytes[..start].iter().rposition(is_outside).map_or(0, |before| before + 1);
            (
                first..bytes[start..].iter().position(is_outside).map_or(bytes.len(), |after| start + after),
                word.to_vec(),
            )
        }
    };
    bytes.splice(range, with);
    bytes.truncate(LONGEST);
}
