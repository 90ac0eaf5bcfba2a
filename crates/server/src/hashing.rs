//! The SHA-256 of what is read or written, taken on the way.

use std::io::{self, Read, Write};

use ring::digest;

pub struct Hashing<T> {
    inner: T,
    hash: digest::Context,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hash: digest::Context::new(&digest::SHA256) }
    }

    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// With the hash in hex.
    pub fn finish(self) -> (T, String) {
        (self.inner, hex::encode(self.hash.finish()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.hash.update(&buffer[..*length]))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|length| self.hash.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
