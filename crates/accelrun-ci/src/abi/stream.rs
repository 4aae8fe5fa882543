//! Seeking within a compressed member of an archive, with nothing unpacked to disk.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

/// How many bytes before a seek's target are kept. Tools that edit a library move its symbol tables
/// next to the headers at its end, and this saves inflating the file a second time.
const WINDOW: u64 = 8 << 20;

/// Makes a stream seekable. Seeking back opens the stream again, so callers read in ascending order
/// where they can.
pub struct Rewinding<R, F> {
    open: F,
    stream: R,
    length: u64,
    position: u64,
    /// The last bytes that `stream` gave, which end at `consumed`.
    window: Vec<u8>,
    consumed: u64,
}

impl<R: Read, F: FnMut() -> io::Result<R>> Rewinding<R, F> {
    pub fn new(mut open: F, length: u64) -> io::Result<Self> {
        Ok(Self {
            stream: open()?,
            open,
            length,
            position: 0,
            window: Vec::new(),
            consumed: 0,
        })
    }

    fn skip_to_position(&mut self) -> io::Result<()> {
        let gap = self.position - self.consumed;
        self.window.clear();
        let mut skipped = (&mut self.stream).take(gap.saturating_sub(WINDOW));
        let mut scratch = vec![0; 1 << 18];
        while let length @ 1.. = skipped.read(&mut scratch)? {
            self.consumed += length as u64;
        }
        let mut kept = (&mut self.stream).take(gap.min(WINDOW));
        self.consumed += kept.read_to_end(&mut self.window)? as u64;
        match self.consumed == self.position {
            true => Ok(()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl<R: Read, F: FnMut() -> io::Result<R>> Read for Rewinding<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position < self.consumed - self.window.len() as u64 {
            self.stream = (self.open)()?;
            self.consumed = 0;
            self.window.clear();
        }
        if self.position > self.consumed {
            self.skip_to_position()?;
        }
        let behind = (self.consumed - self.position) as usize;
        let length = if behind > 0 {
            (&self.window[self.window.len() - behind..]).read(buffer)?
        } else {
            let length = self.stream.read(buffer)?;
            self.consumed += length as u64;
            if self.window.len() + length > 2 * WINDOW as usize {
                self.window.clear();
            } else {
                self.window.extend(&buffer[..length]);
            }
            length
        };
        self.position += length as u64;
        Ok(length)
    }
}

impl<R, F> Seek for Rewinding<R, F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.length.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
