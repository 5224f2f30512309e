//! As much of the protocol buffer encoding as pprof needs.

/// A protocol buffer message being written.
#[derive(Default)]
pub(super) struct ProtobufMessage(pub(super) Vec<u8>);

// A field starts with its number, and its wire type in the low bits.
const WIRE_TYPE_BITS: u32 = 3;
const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

impl ProtobufMessage {
    fn varint(&mut self, number: u64) {
        crate::base::put_varint(&mut self.0, number);
    }

    /// Numbers in the fields 1, 2, 3 and so on.
    pub(super) fn of_numbers(numbers: &[u64]) -> Self {
        let mut message = Self::default();
        for (field, &number) in (1..).zip(numbers) {
            message.number(field, number);
        }
        message
    }

    pub(super) fn number(&mut self, field: u64, number: u64) {
        // A field that is left out reads as 0.
        if number != 0 {
            self.varint((field << WIRE_TYPE_BITS) | VARINT);
            self.varint(number);
        }
    }

    pub(super) fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint((field << WIRE_TYPE_BITS) | LENGTH_DELIMITED);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub(super) fn message(&mut self, field: u64, message: &Self) {
        self.bytes(field, &message.0);
    }

    pub(super) fn packed(&mut self, field: u64, numbers: impl IntoIterator<Item = u64>) {
        let mut packed = Self::default();
        for number in numbers {
            packed.varint(number);
        }
        self.bytes(field, &packed.0);
    }
}
