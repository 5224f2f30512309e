use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const LONGEST_FRAME_HEADER: usize = 18;
const HAS_CHECKSUM: u8 = 1 << 2;
/// An empty raw block that is its frame's last, and room for a checksum.
const END_OF_FRAME: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

/// Undoes `perf record -z`: one zstd stream that is cut anywhere into records, and never ended.
#[derive(Default)]
pub(super) struct Inflater {
    decoder: FrameDecoder,
    input: Vec<u8>,
    used: usize,
    /// The size of the open frame's checksum.
    frame: Option<usize>,
}

/// The stream is not zstd.
pub(super) struct Corrupt;

impl Inflater {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.used));
        self.input.extend_from_slice(bytes);
    }

    /// Ends the stream, so that the decoder gives up the window that it holds back. False if a
    /// block was cut short.
    pub(super) fn end(&mut self) -> bool {
        let whole = self.used == self.input.len();
        self.used = self.input.len();
        if let Some(checksum) = self.frame {
            self.push(&END_OF_FRAME[..3 + checksum]);
        }
        whole
    }

    /// Decodes a single block, which bounds what a small input can grow to. False if more input is
    /// needed.
    pub(super) fn inflate_block(&mut self, output: &mut Vec<u8>) -> Result<bool, Corrupt> {
        let mut input = &self.input[self.used..];
        let Some(checksum) = self.frame else {
            let (available, descriptor) = (input.len(), input.get(4).copied().unwrap_or(0));
            if self.decoder.reset(&mut input).is_err() {
                return if available < LONGEST_FRAME_HEADER {
                    Ok(false)
                } else {
                    Err(Corrupt)
                };
            }
            self.used += available - input.len();
            self.frame = Some(if descriptor & HAS_CHECKSUM != 0 { 4 } else { 0 });
            return Ok(true);
        };
        let &[low, middle, high, ..] = input else {
            return Ok(false);
        };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, is_run) = (header & 1 != 0, header >> 1 & 3 == 1);
        let size = 3 + if is_run { 1 } else { header >> 3 } + if is_last { checksum } else { 0 };
        let Some(block) = input.get(..size) else {
            return Ok(false);
        };
        self.decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| Corrupt)?;
        self.decoder
            .collect_to_writer(output)
            .map_err(|_| Corrupt)?;
        self.used += size;
        self.frame = self.frame.filter(|_| !is_last);
        Ok(true)
    }
}
