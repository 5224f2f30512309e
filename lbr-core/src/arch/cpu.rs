//! Reading from CPUID which CPU this is, and which branch recorder it has.

use raw_cpuid::{CpuId, CpuIdReader, Hypervisor};

use super::lbr::{Lbr, LbrKind};
use super::models;

/// What CPUID says. In a guest, the hypervisor may still withhold what it lists.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// `GenuineIntel` or `AuthenticAMD`, say.
    pub vendor: String,
    /// The marketing name.
    pub name: String,
    /// The family.
    pub family: u8,
    /// The model within the family.
    pub model: u8,
    /// The revision of the model.
    pub stepping: u8,
    /// The hypervisor's name, in a guest.
    pub hypervisor: Option<String>,
    /// Its branch recorder.
    pub lbr: Option<Lbr>,
}

impl Cpu {
    pub(crate) fn read(reader: impl CpuIdReader) -> Self {
        let id = CpuId::with_cpuid_reader(reader.clone());
        let features = id.get_feature_info();
        let [family, model, stepping] = features.as_ref().map_or([0; 3], |it| {
            [it.family_id(), it.model_id(), it.stepping_id()]
        });
        let hypervisor = features.is_some_and(|it| it.has_hypervisor()).then(|| {
            match id.get_hypervisor_info().map(|it| it.identify()) {
                Some(Hypervisor::Unknown(..)) | None => "an unknown hypervisor".to_owned(),
                Some(known) => format!("{known:?}"),
            }
        });
        let mut cpu = Self {
            vendor: id
                .get_vendor_info()
                .map(|it| it.as_str().to_owned())
                .unwrap_or_default(),
            name: id
                .get_processor_brand_string()
                .map(|it| it.as_str().trim().to_owned())
                .unwrap_or_default(),
            family,
            model,
            stepping,
            hypervisor,
            lbr: None,
        };
        // A leaf above the highest one gives another leaf's content.
        let leaf = |number: u32| {
            let result = reader.cpuid2(number, 0);
            let exists = reader.cpuid1(number & 0x8000_0000).eax >= number;
            if exists {
                [result.eax, result.ebx, result.ecx, result.edx]
            } else {
                [0; 4]
            }
        };
        cpu.lbr = match cpu.vendor.as_str() {
            "GenuineIntel" if bit(leaf(7)[3], 19) => architectural(leaf(0x1c)),
            "GenuineIntel" if family == 6 => models::model_specific(model, stepping),
            "AuthenticAMD" => amd(
                leaf(0x8000_0022),
                family == 0x19 && bit(leaf(0x8000_0008)[1], 31),
            ),
            _ => None,
        };
        cpu
    }

    /// Whether a debug exception stops recording, so that a breakpoint in the kernel costs no
    /// entry.
    pub(crate) fn freezes_at_breakpoints(&self) -> bool {
        self.vendor == "GenuineIntel"
    }
}

fn bit(register: u32, number: u32) -> bool {
    register >> number & 1 != 0
}

fn architectural([depths, modes, details, _]: [u32; 4]) -> Option<Lbr> {
    Some(Lbr {
        kind: LbrKind::Architectural,
        depth: 8 * ((depths & 0xff).checked_ilog2()? as usize + 1),
        filters: bit(modes, 0) && bit(modes, 1),
        call_stack: bit(modes, 2),
        mispredicts: bit(details, 0),
        cycles: bit(details, 1),
    })
}

fn amd([features, sizes, ..]: [u32; 4], has_brs: bool) -> Option<Lbr> {
    let brs = Lbr {
        kind: LbrKind::AmdBrs,
        depth: 16,
        filters: false,
        call_stack: false,
        mispredicts: false,
        cycles: false,
    };
    if bit(features, 0) && bit(features, 1) {
        let depth = (sizes >> 4 & 0x3f) as usize;
        return Some(Lbr {
            kind: LbrKind::AmdLbrV2,
            depth,
            filters: true,
            mispredicts: true,
            ..brs
        });
    }
    has_brs.then_some(brs)
}
