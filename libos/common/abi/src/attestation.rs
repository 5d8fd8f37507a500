//! What the enclave asks of the host to get a quote and the owner's key, and the parts of a quote that both look at.

use core::ops::Range;

use num_enum::TryFromPrimitive;

/// The first argument of [`Call::Attest`](crate::call::Call::Attest). The second is the length of the buffer's data,
/// and the result is that of the answer, which replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromPrimitive)]
#[repr(u64)]
pub enum Step {
    /// Gives the `TARGETINFO` of the quoting enclave.
    QuotingTarget,
    /// Turns a `REPORT` for that target into a quote.
    Quote,
    /// Sends a quote to whoever connects, and waits for a reply.
    AwaitKey,
    /// Sends a receipt to the one who replied, unless it is empty, and hangs up.
    SendReceipt,
    /// The enclave has its key, and asks no more.
    StopListening,
}

/// A quote has a header, a report without its MAC, the length of its signature as four bytes, and the signature.
pub mod quote {
    use super::Range;

    pub const VENDOR: Range<usize> = 12..28;
    pub const REPORT: Range<usize> = 48..432;
    pub const SIGNATURE_AT: usize = REPORT.end + 4;
    pub const MAX_SIZE: usize = 8192;

    /// Where a real quote names the maker of its quoting enclave. A simulated one also has no signature.
    pub const SIMULATED_VENDOR: [u8; 16] = *b"OCCLUM SIMULATED";

    /// The quote at the start of `bytes`, if they hold all of it.
    pub fn trim(bytes: &[u8]) -> Option<&[u8]> {
        let length = u32::from_le_bytes(*bytes.get(REPORT.end..)?.first_chunk()?);
        bytes.get(..SIGNATURE_AT + length as usize)
    }
}
