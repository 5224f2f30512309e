//! Undoes `perf record -z`: one zstd stream that is cut anywhere into records, and never ended.
//!
//! ruzstd takes only whole blocks, so this reads just enough of the format (RFC 8878) to know when
//! it has one.

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const LONGEST_FRAME_HEADER: usize = 18;
/// The frame header's descriptor follows its magic number, and has this bit.
const DESCRIPTOR: usize = 4;
const HAS_CHECKSUM: u8 = 1 << 2;
const CHECKSUM_SIZE: usize = 4;
const BLOCK_HEADER: usize = 3;
/// The type of a block that holds one byte, however often that is repeated.
const RUN_BLOCK: usize = 1;
/// An empty raw block that is its frame's last, and room for a checksum.
const END_OF_FRAME: [u8; BLOCK_HEADER + CHECKSUM_SIZE] = [1, 0, 0, 0, 0, 0, 0];

#[derive(Default)]
pub(super) struct ZstdInflater {
    decoder: FrameDecoder,
    input: Vec<u8>,
    used: usize,
    /// While a frame is open, the size of its checksum.
    frame: Option<usize>,
}

pub(super) struct NotZstd;

impl ZstdInflater {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.input.drain(..self.used);
        self.used = 0;
        self.input.extend_from_slice(bytes);
    }

    /// Ends the stream, so that the decoder gives up the window that it holds back. False if a
    /// block was cut short.
    pub(super) fn end(&mut self) -> bool {
        let whole = self.used == self.input.len();
        self.used = self.input.len();
        if let Some(checksum) = self.frame {
            self.push(&END_OF_FRAME[..BLOCK_HEADER + checksum]);
        }
        whole
    }

    /// Decodes a single block, which bounds what a small input can grow to. False if more input is
    /// needed.
    pub(super) fn inflate_block(&mut self, output: &mut Vec<u8>) -> Result<bool, NotZstd> {
        let Some(checksum) = self.frame else {
            return self.open_frame();
        };
        let input = &self.input[self.used..];
        let &[low, middle, high, ..] = input else {
            return Ok(false);
        };

        // From the lowest bit up: whether it is the last, two bits of type, and its size.
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, block_type, stated_size) =
            (header & 1 != 0, (header >> 1) & 0b11, header >> 3);
        let mut size = BLOCK_HEADER
            + if block_type == RUN_BLOCK {
                1
            } else {
                stated_size
            };
        if is_last {
            size += checksum;
        }
        let Some(block) = input.get(..size) else {
            return Ok(false);
        };

        self.decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| NotZstd)?;
        self.decoder
            .collect_to_writer(output)
            .map_err(|_| NotZstd)?;
        self.used += size;
        if is_last {
            self.frame = None;
        }
        Ok(true)
    }

    /// Takes a frame's header. False if more input is needed.
    fn open_frame(&mut self) -> Result<bool, NotZstd> {
        let input = &self.input[self.used..];
        let mut rest = input;
        if self.decoder.reset(&mut rest).is_err() {
            let may_be_incomplete = input.len() < LONGEST_FRAME_HEADER;
            return if may_be_incomplete {
                Ok(false)
            } else {
                Err(NotZstd)
            };
        }
        let has_checksum = input[DESCRIPTOR] & HAS_CHECKSUM != 0;
        self.frame = Some(if has_checksum { CHECKSUM_SIZE } else { 0 });
        self.used += input.len() - rest.len();
        Ok(true)
    }
}
