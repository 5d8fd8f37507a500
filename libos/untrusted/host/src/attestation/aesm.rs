//! A client of AESM, Intel's service that runs the machine's quoting enclave.
//!
//! Each request takes a connection of its own. A message is its length, as four bytes, and then a `Request` or a
//! `Response` of Intel's `messages.proto`, which holds one field that says its kind.

use std::env;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use occlum_abi::attestation::quote;
use prost::Message;
use rustix::net::sockopt::Timeout;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use sgx_isa::Targetinfo;

use super::deadline::Timed;
use crate::confine::courier::{self, Errand};

const SOCKET: &str = "/var/run/aesmd/aesm.socket";
/// The first quote on a machine waits for its certificates to be downloaded.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE: u32 = 1 << 16;

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "15")]
    init_quote_ex: Option<InitQuoteEx>,
    #[prost(message, optional, tag = "17")]
    get_quote_ex: Option<GetQuoteEx>,
}

#[derive(Message)]
struct InitQuoteEx {
    #[prost(bytes = "vec", required, tag = "1")]
    key_id: Vec<u8>,
    #[prost(bool, required, tag = "3")]
    wants_public_key_id: bool,
    #[prost(uint64, required, tag = "4")]
    public_key_id_size: u64,
}

#[derive(Message)]
struct GetQuoteEx {
    #[prost(bytes = "vec", required, tag = "1")]
    report: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "2")]
    key_id: Vec<u8>,
    #[prost(uint32, required, tag = "4")]
    buffer_size: u32,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "15")]
    init_quote_ex: Option<Answer>,
    #[prost(message, optional, tag = "17")]
    get_quote_ex: Option<Answer>,
}

/// Both kinds of response have an error code, and then the bytes that were asked for.
#[derive(Message)]
struct Answer {
    #[prost(uint32, optional, tag = "1")]
    error_code: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "2")]
    result: Option<Vec<u8>>,
}

/// `MRSIGNER` of Intel's quoting enclave.
const QUOTING_SIGNER: [u8; 32] = [
    0x8C, 0x4F, 0x57, 0x75, 0xD7, 0x96, 0x50, 0x3E, 0x96, 0x13, 0x7F, 0x77, 0xC6, 0x8A, 0x82, 0x9A, 0x00, 0x56, 0xAC,
    0x8D, 0xED, 0x70, 0x14, 0x0B, 0x08, 0x1B, 0x09, 0x44, 0x90, 0xC5, 0x7B, 0xFF,
];

/// The `sgx_att_key_id_t` that selects that enclave's ECDSA P-256 key.
fn key_id() -> [u8; 256] {
    const SIGNER_LENGTH_AT: usize = 4;
    const SIGNER_AT: usize = 6;
    const PRODUCT_AT: usize = 54;
    const ALGORITHM_AT: usize = 154;
    const ECDSA_P256: u8 = 2;

    let mut id = [0; 256];
    id[SIGNER_LENGTH_AT] = QUOTING_SIGNER.len() as u8;
    id[SIGNER_AT..][..QUOTING_SIGNER.len()].copy_from_slice(&QUOTING_SIGNER);
    id[PRODUCT_AT] = 1;
    id[ALGORITHM_AT] = ECDSA_P256;
    id
}

pub struct Aesm {
    pub socket: PathBuf,
}

impl Aesm {
    /// The service at its usual socket, or at the one that OCCLUM_AESM_SOCKET names. Nothing is connected yet.
    pub fn find() -> Self {
        Self {
            socket: env::var_os("OCCLUM_AESM_SOCKET").filter(|path| !path.is_empty()).unwrap_or(SOCKET.into()).into(),
        }
    }

    /// This also has the quoting enclave make its key, if it has none.
    pub(super) fn target_info(&self) -> io::Result<Vec<u8>> {
        let init = InitQuoteEx { key_id: key_id().into(), wants_public_key_id: true, public_key_id_size: 32 };
        let response = self.request(&Request { init_quote_ex: Some(init), get_quote_ex: None })?;
        let info = self.result_of(response.init_quote_ex)?;
        if info.len() == Targetinfo::UNPADDED_SIZE { Ok(info) } else { Err(self.malformed()) }
    }

    /// AESM pads a quote to the size of the buffer that the request names.
    pub(super) fn quote(&self, report: &[u8]) -> io::Result<Vec<u8>> {
        let get = GetQuoteEx { report: report.into(), key_id: key_id().into(), buffer_size: quote::MAX_SIZE as u32 };
        let response = self.request(&Request { init_quote_ex: None, get_quote_ex: Some(get) })?;
        let padded = self.result_of(response.get_quote_ex)?;
        quote::trim(&padded).map(Vec::from).ok_or_else(|| self.malformed())
    }

    fn request(&self, request: &Request) -> io::Result<Response> {
        let response = self.exchange(&request.encode_to_vec()).map_err(|error| {
            self.error(&format!("does not answer ({error}); install sgx-aesm-service, and start aesmd"))
        })?;
        Response::decode(response.as_slice()).map_err(|_| self.malformed())
    }

    fn result_of(&self, answer: Option<Answer>) -> io::Result<Vec<u8>> {
        match answer {
            Some(Answer { error_code: Some(0), result: Some(result) }) => Ok(result),
            Some(Answer { error_code: Some(code @ 1..), .. }) => Err(self.error(&format!(
                "fails with error {code}; install libsgx-aesm-ecdsa-plugin, libsgx-aesm-quote-ex-plugin and \
                 libsgx-dcap-default-qpl, and check /etc/sgx_default_qcnl.conf"
            ))),
            _ => Err(self.malformed()),
        }
    }

    /// This too can wait, if the service has stopped taking connections.
    pub(crate) fn connect(&self) -> io::Result<OwnedFd> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let (mut stream, address) = (Timed::new(&socket, TIMEOUT), SocketAddrUnix::new(&self.socket)?);
        loop {
            match stream.call(Timeout::Send, |socket| Ok(net::connect(socket, &address)?)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                connected => return connected.map(|()| socket),
            }
        }
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = Timed::new(UnixStream::from(courier::fetch(&Errand::ConnectToAesm, None)?), TIMEOUT);
        stream.write_all(&[&(request.len() as u32).to_le_bytes(), request].concat())?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        if length > MAX_RESPONSE {
            return Err(io::Error::other("its response is too long"));
        }
        let mut response = vec![0; length as usize];
        stream.read_exact(&mut response).map(|()| response)
    }

    fn malformed(&self) -> io::Error {
        self.error("gives a malformed response; update sgx-aesm-service")
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!("cannot get a quote: AESM at {} {problem}", self.socket.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_have_intels_field_numbers() {
        let init = InitQuoteEx { key_id: b"k".into(), wants_public_key_id: true, public_key_id_size: 32 };
        let request = Request { init_quote_ex: Some(init), get_quote_ex: None };
        assert_eq!(request.encode_to_vec(), b"\x7A\x07\x0A\x01k\x18\x01\x20\x20");
        let get = GetQuoteEx { report: b"r".into(), key_id: b"k".into(), buffer_size: 9 };
        let request = Request { init_quote_ex: None, get_quote_ex: Some(get) };
        assert_eq!(request.encode_to_vec(), b"\x8A\x01\x08\x0A\x01r\x12\x01k\x20\x09");

        // The last field is one that this client does not know.
        let response = Response::decode(&b"\x7A\x07\x08\x00\x12\x01t\x18\x20"[..]).unwrap();
        assert_eq!(Aesm::find().result_of(response.init_quote_ex).unwrap(), b"t");
    }
}
