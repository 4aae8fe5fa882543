//! The end of a stream, kept to explain a failure.

use std::collections::VecDeque;

/// How much is kept, which is enough for a traceback of every thread.
const TAIL_BYTES: usize = 32 << 10;

#[derive(Debug, Default)]
pub struct Tail(VecDeque<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }

    pub fn bytes(&mut self) -> &[u8] {
        self.0.make_contiguous()
    }

    /// The end of what was pushed since the last call.
    pub fn take(&mut self) -> String {
        let bytes = Vec::from(std::mem::take(&mut self.0));
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }
}
