//! The types of global variables.

use std::sync::Arc;

use gimli::{AttributeValue, Operation};

use super::Dwarf;
use super::reader::{DebugEntry, Die, OpenUnit, walk};
use super::types::{SourceLanguage, TypeReader};
use crate::values::ValueType;

impl Dwarf {
    /// The type of the variable at `address`. No table leads to it, so this goes through the units.
    pub fn type_of_variable(&self, address: u64) -> Option<Arc<ValueType>> {
        let reader = self.reader();
        for unit in (0..reader.unit_count()).filter_map(|index| reader.unit(index)) {
            let mut found = None;
            let is_variable = |tag| tag == gimli::DW_TAG_variable;
            walk(&unit.get(), None, is_variable, |die, _| {
                if address_of(&unit, die) == Some(address) {
                    found = Some(die.offset);
                }
            });

            if let Some(offset) = found {
                let variable = DebugEntry::new(&unit, offset)?;
                let language = SourceLanguage::of(&variable)?;
                return TypeReader::new(&reader, self.sections(), language).type_of(&variable);
            }
        }
        None
    }
}

fn address_of<'a>(unit: &OpenUnit<'a>, variable: &Die<'a>) -> Option<u64> {
    let AttributeValue::Exprloc(expression) = variable.attr_value(gimli::DW_AT_location)? else {
        return None;
    };
    let unit = unit.get();
    let mut operations = expression.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    // With more, it is a variable that only holds the address.
    operations.next().ok()?.is_none().then_some(address)
}
