//! The rows of an `each` file, stored so that any one is found with two reads.
//!
//! The file holds [`HEADER`], the columns, the rows, the position of each row and of the end of the last (`u64`), and
//! the number of rows (`u32`). Each value is its length (`u32`) and its text. Numbers are little-endian.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use muster_model::{Params, TaskIndex, each::EachError};

use super::IntakeError;

const HEADER: &[u8; 16] = b"muster-table 01\n";
const READ_AHEAD_ROWS: u32 = 256;
const READ_AHEAD_BYTES: u64 = 32 << 10;

/// The positions wait in `scratch`, as there may be ten million. Gives the number of rows.
pub fn write(
    table: &mut impl Write,
    scratch: File,
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<String>, EachError>>,
) -> Result<u32, IntakeError> {
    let mut positions = BufWriter::new(scratch);
    table.write_all(HEADER)?;
    let mut position = HEADER.len() as u64 + write_values(table, columns)?;
    let mut count = 0u32;
    for row in rows {
        positions.write_all(&position.to_le_bytes())?;
        position += write_values(table, &row?)?;
        count += 1;
    }
    positions.write_all(&position.to_le_bytes())?;
    positions.rewind()?;
    io::copy(positions.get_mut(), table)?;
    table.write_all(&count.to_le_bytes())?;
    Ok(count)
}

fn write_values(table: &mut impl Write, values: &[String]) -> io::Result<u64> {
    values.iter().try_fold(0, |written, value| {
        table.write_all(&u32::try_from(value.len()).map_err(io::Error::other)?.to_le_bytes())?;
        table.write_all(value.as_bytes())?;
        Ok(written + 4 + value.len() as u64)
    })
}

fn read_values(mut bytes: &[u8]) -> io::Result<Vec<String>> {
    let mut values = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
        let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
        values.push(str::from_utf8(value).map_err(|_| damaged())?.to_owned());
        bytes = rest;
    }
    Ok(values)
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged, or from a newer Muster")
}

pub struct Table {
    file: File,
    /// Where the positions start.
    index: u64,
    pub rows: u32,
    pub columns: Vec<String>,
}

/// Some rows in a run, as they lie in the file.
pub struct Rows {
    columns: Vec<String>,
    first: u32,
    positions: Vec<u64>,
    bytes: Vec<u8>,
}

impl Table {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let (mut header, mut rows) = ([0; HEADER.len()], [0; 4]);
        let footer = file.metadata()?.len().saturating_sub(4);
        file.read_exact_at(&mut header, 0)?;
        file.read_exact_at(&mut rows, footer)?;
        let rows = u32::from_le_bytes(rows);
        let index = footer.checked_sub(8 * (u64::from(rows) + 1)).filter(|_| header == *HEADER).ok_or_else(damaged)?;
        let mut table = Self { file, index, rows, columns: Vec::new() };
        table.columns = read_values(&table.bytes(HEADER.len() as u64, table.positions(0, 1)?[0])?)?;
        Ok(table)
    }

    /// That row, and a few after it.
    pub fn rows_from(&self, TaskIndex(first): TaskIndex) -> io::Result<Rows> {
        if first >= self.rows {
            return Err(io::Error::other(format!("it has no row {first}")));
        }
        let mut positions = self.positions(first, (self.rows - first).min(READ_AHEAD_ROWS) + 1)?;
        let start = positions[0];
        positions.truncate(positions.partition_point(|position| position - start <= READ_AHEAD_BYTES).max(2));
        let bytes = self.bytes(start, positions[positions.len() - 1])?;
        Ok(Rows { columns: self.columns.clone(), first, positions, bytes })
    }

    fn positions(&self, first: u32, count: u32) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; 8 * count as usize];
        self.file.read_exact_at(&mut bytes, self.index + 8 * u64::from(first))?;
        let positions = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect::<Vec<_>>();
        if positions.is_sorted() { Ok(positions) } else { Err(damaged()) }
    }

    fn bytes(&self, start: u64, end: u64) -> io::Result<Vec<u8>> {
        let length = end.checked_sub(start).filter(|_| end <= self.index).ok_or_else(damaged)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

impl Rows {
    pub fn holds(&self, index: TaskIndex) -> bool {
        self.row(index).is_some()
    }

    pub fn params(&self, index: TaskIndex) -> io::Result<Params> {
        let values = read_values(self.row(index).ok_or_else(damaged)?)?;
        if values.len() != self.columns.len() {
            return Err(damaged());
        }
        Ok(self.columns.iter().cloned().zip(values).collect())
    }

    fn row(&self, index: TaskIndex) -> Option<&[u8]> {
        let row = index.0.checked_sub(self.first)? as usize;
        let offset = |row| Some((self.positions.get(row)? - self.positions[0]) as usize);
        self.bytes.get(offset(row)?..offset(row + 1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(number: u32) -> Vec<String> {
        vec![number.to_string(), "é\n".repeat(if number % 100 == 7 { 20_000 } else { number as usize % 5 })]
    }

    fn stored(rows: u32) -> tempfile::NamedTempFile {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let columns = ["n".to_owned(), "text".to_owned()];
        write(&mut file, tempfile::tempfile().unwrap(), &columns, (0..rows).map(row).map(Ok)).unwrap();
        file
    }

    #[test]
    fn every_row_comes_back_whatever_its_size() {
        let table = Table::open(stored(700).path()).unwrap();
        let mut rows = table.rows_from(TaskIndex(0)).unwrap();
        for index in (0..700).map(TaskIndex) {
            if !rows.holds(index) {
                rows = table.rows_from(index).unwrap();
            }
            assert_eq!(
                rows.params(index).unwrap(),
                table.columns.iter().cloned().zip(row(index.0)).collect::<Params>()
            );
        }
        assert!(table.rows_from(TaskIndex(700)).is_err());
    }

    #[test]
    fn damage_to_any_byte_is_an_error_or_another_value_but_no_panic() {
        let file = stored(3);
        let whole = std::fs::read(file.path()).unwrap();
        let errors = (0..whole.len()).filter(|&damaged| {
            let mut bytes = whole.clone();
            bytes[damaged] ^= 0x80;
            std::fs::write(file.path(), bytes).unwrap();
            let rows = Table::open(file.path()).and_then(|table| table.rows_from(TaskIndex(0)));
            rows.and_then(|rows| (0..3).try_for_each(|row| rows.params(TaskIndex(row)).map(drop))).is_err()
        });
        assert!(errors.count() > whole.len() / 2);
    }

    /// Row by row.
    fn read_all(path: &Path, mut each: impl FnMut(Params)) -> io::Result<()> {
        let table = Table::open(path)?;
        (0..table.rows).map(TaskIndex).try_for_each(|index| table.rows_from(index)?.params(index).map(&mut each))
    }

    #[test]
    fn fuzzed_tables_read_back_and_damaged_ones_take_bounded_memory() {
        let file = tempfile::NamedTempFile::new().unwrap();
        muster_fuzz::cases(500, |case| {
            let width = case.usize(1..4);
            let mut values = || (0..width).map(|_| case.text(&["a", "é", "\0", "\x01"], 9)).collect::<Vec<_>>();
            let (columns, rows) = (values(), [(); 5].map(|()| values()));
            let (mut bytes, mut found) = (Vec::new(), Vec::new());
            write(&mut bytes, tempfile::tempfile().unwrap(), &columns, rows.clone().into_iter().map(Ok)).unwrap();
            std::fs::write(&file, &bytes).unwrap();
            read_all(file.path(), |params| found.push(params)).unwrap();
            assert_eq!(found, rows.map(|row| columns.iter().cloned().zip(row).collect::<Params>()));

            let damaged = case.mutated(&bytes, &[]);
            std::fs::write(&file, &damaged).unwrap();
            let read = case.parse(&damaged, (64 << 10, 64), || read_all(file.path(), drop));
            assert!(read.is_err() || damaged.starts_with(HEADER));
        });
    }
}
