/// A protocol buffer message being written.
#[derive(Default)]
pub(super) struct Message(pub(super) Vec<u8>);

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

impl Message {
    fn varint(&mut self, number: u64) {
        crate::base::put_varint(&mut self.0, number);
    }

    /// Numbers in the fields 1, 2, 3 and so on.
    pub(super) fn of_numbers(numbers: &[u64]) -> Self {
        let mut message = Self::default();
        numbers
            .iter()
            .zip(1..)
            .for_each(|(&number, field)| message.number(field, number));
        message
    }

    pub(super) fn number(&mut self, field: u64, number: u64) {
        if number != 0 {
            self.varint(field << 3 | VARINT);
            self.varint(number);
        }
    }

    pub(super) fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | LENGTH_DELIMITED);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub(super) fn packed(&mut self, field: u64, numbers: impl IntoIterator<Item = u64>) {
        let mut packed = Self::default();
        numbers.into_iter().for_each(|number| packed.varint(number));
        self.bytes(field, &packed.0);
    }
}
