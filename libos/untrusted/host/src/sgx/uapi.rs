//! Linux's interface to SGX, as `<asm/sgx.h>` declares it. A test compares the two.

use std::fmt::Debug;

use libc::{_IOW, _IOWR, Ioctl, c_int};

const MAGIC: u32 = 0xA4;

/// The argument of an `ioctl`.
pub trait Request: Debug {
    const NUMBER: Ioctl;
}

/// A request that works through a range of pages, and can stop early.
pub trait RangeRequest: Request {
    /// How many bytes the driver has dealt with, even if it then failed.
    fn count(&self) -> u64;
}

macro_rules! request {
    ($name:ident { $($field:ident),+ } = $direction:ident($number:literal)) => {
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: u64),+
        }

        impl Request for $name {
            const NUMBER: Ioctl = $direction::<Self>(MAGIC, $number);
        }
    };
}

macro_rules! range_request {
    ($name:ident { $($field:ident),+ } = $number:literal) => {
        request!($name { $($field),+ } = _IOWR($number));

        impl RangeRequest for $name {
            fn count(&self) -> u64 {
                self.count
            }
        }
    };
}

request!(Create { secs } = _IOW(0));
range_request!(AddPages { source, offset, length, secinfo, flags, count } = 1);
request!(Init { sigstruct } = _IOW(2));
range_request!(RestrictPermissions { offset, length, permissions, result, count } = 5);
range_request!(ModifyTypes { offset, length, page_type, result, count } = 6);
range_request!(RemovePages { offset, length, count } = 7);

/// In [`AddPages::flags`].
pub const PAGE_MEASURE: u64 = 1;

/// The vDSO calls this after every exit, with RDI, RSI, RDX, RSP, R8 and R9. It returns what this does, unless that is
/// positive.
pub type ExitHandler = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, *mut EnclaveRun) -> c_int;

/// The last argument of `__vdso_sgx_enter_enclave`.
#[repr(C)]
pub struct EnclaveRun {
    pub tcs: u64,
    /// `EEXIT`; `ERESUME` after an exception in the enclave; or else the leaf that itself faulted.
    pub function: u32,
    pub exception_vector: u16,
    pub exception_error_code: u16,
    pub exception_address: u64,
    pub user_handler: Option<ExitHandler>,
    pub user_data: u64,
    pub reserved: [u8; 216],
}

impl EnclaveRun {
    pub fn new(tcs: u64) -> Self {
        Self {
            tcs,
            function: 0,
            exception_vector: 0,
            exception_error_code: 0,
            exception_address: 0,
            user_handler: None,
            user_data: 0,
            reserved: [0; _],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    /// C expressions for the offsets of a structure's fields, each with our value for it.
    macro_rules! offsets {
        ($ours:ident = $theirs:literal: $($field:ident = $name:literal),+) => {
            vec![
                (format!("sizeof(struct {})", $theirs), size_of::<$ours>()),
                $((format!("offsetof(struct {}, {})", $theirs, $name), offset_of!($ours, $field))),+
            ]
        };
    }

    #[test]
    fn every_number_and_offset_is_that_of_linuxs_header() {
        let numbers = [
            ("SGX_IOC_ENCLAVE_CREATE", Create::NUMBER),
            ("SGX_IOC_ENCLAVE_ADD_PAGES", AddPages::NUMBER),
            ("SGX_IOC_ENCLAVE_INIT", Init::NUMBER),
            ("SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS", RestrictPermissions::NUMBER),
            ("SGX_IOC_ENCLAVE_MODIFY_TYPES", ModifyTypes::NUMBER),
            ("SGX_IOC_ENCLAVE_REMOVE_PAGES", RemovePages::NUMBER),
            ("SGX_PAGE_MEASURE", PAGE_MEASURE),
        ];
        let facts = [
            numbers.map(|(name, number)| (name.to_string(), number as usize)).to_vec(),
            offsets!(Create = "sgx_enclave_create": secs = "src"),
            offsets!(AddPages = "sgx_enclave_add_pages": source = "src", offset = "offset", length = "length",
                secinfo = "secinfo", flags = "flags", count = "count"),
            offsets!(Init = "sgx_enclave_init": sigstruct = "sigstruct"),
            offsets!(RestrictPermissions = "sgx_enclave_restrict_permissions": offset = "offset", length = "length",
                permissions = "permissions", result = "result", count = "count"),
            offsets!(ModifyTypes = "sgx_enclave_modify_types": offset = "offset", length = "length",
                page_type = "page_type", result = "result", count = "count"),
            offsets!(RemovePages = "sgx_enclave_remove_pages": offset = "offset", length = "length", count = "count"),
            offsets!(EnclaveRun = "sgx_enclave_run": tcs = "tcs", function = "function",
                exception_vector = "exception_vector", exception_error_code = "exception_error_code",
                exception_address = "exception_addr", user_handler = "user_handler", user_data = "user_data",
                reserved = "reserved"),
        ];
        let mut compiler =
            Command::new("cc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <asm/sgx.h>").unwrap();
        for (expression, value) in facts.concat() {
            writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
        }
        drop(source);
        assert!(compiler.wait().unwrap().success());
    }
}
