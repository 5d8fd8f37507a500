//! The machines that the stand-in can pass for. Their CPUs are real ones, from github.com/ayeks/SGX-hardware.

use occlum_host::sgx::{Cpu, Survey};

const ICE_LAKE_XEON: Cpu = Cpu {
    has_sgx: true,
    has_launch_control: true,
    is_enabled: true,
    has_sgx2: true,
    miscselect: 1,
    xfrm: 0x2E7,
    max_size_log2: 56,
    epc_size: 65144 << 20,
};

/// It has MPX, and only SGX1.
pub const XEON_E_2276G: Cpu =
    Cpu { has_sgx2: false, miscselect: 0, xfrm: 0x1F, max_size_log2: 36, epc_size: 93 << 20, ..ICE_LAKE_XEON };

#[derive(Clone, Copy)]
pub struct Machine {
    /// What the back end can find out beforehand. The rest of these fields it cannot, or here does not.
    pub survey: Survey,
    /// Whether requests stop early, faults go unserved and races are lost, now and then.
    pub is_awkward: bool,
    pub is_noexec: bool,
    /// How many bytes of pages the driver can add before `EINIT`.
    pub room: u64,
    /// Whether it can add any afterwards.
    pub has_room_to_grow: bool,
    /// Whether it sleeps after `EINIT`, which destroys every enclave.
    pub has_slept: bool,
    /// Whether the host changes the configuration after it was signed.
    pub alters_config: bool,
}

impl Machine {
    pub const USUAL: Self = Self {
        survey: Survey::at_best(ICE_LAKE_XEON),
        is_awkward: true,
        is_noexec: false,
        room: u64::MAX,
        has_room_to_grow: true,
        has_slept: false,
        alters_config: false,
    };

    pub fn named(name: &str) -> Option<Self> {
        let mut machine = Self::USUAL;
        match name {
            "" => {}
            "xeon-e" => machine.survey.cpu = XEON_E_2276G,
            "small-epc" => machine.survey.cpu.epc_size = 128 << 20,
            "linux-5.15" => machine.survey.knows_dynamic_pages = false,
            "noexec" => machine.is_noexec = true,
            "no-room" => machine.room = 1 << 20,
            "no-room-to-grow" => machine.has_room_to_grow = false,
            "slept" => machine.has_slept = true,
            "altered-config" => machine.alters_config = true,
            _ => return None,
        }
        Some(machine)
    }
}
