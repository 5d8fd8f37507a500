//! A client of AESM, Intel's service that runs the machine's quoting enclave.
//!
//! Each request takes a connection of its own. A message is its length, as four bytes, and then a `Request` or a
//! `Response` of Intel's `messages.proto`, which holds one field that says its kind.

use std::env;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use occlum_abi::attestation::quote;
use rustix::net::sockopt::Timeout;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use sgx_isa::Targetinfo;

use super::deadline::Timed;
use super::protobuf::Value::{Bytes, Number};
use super::protobuf::{self, Value};

const SOCKET: &str = "/var/run/aesmd/aesm.socket";
/// The first quote on a machine waits for its certificates to be downloaded.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_RESPONSE: u32 = 1 << 16;

const INIT_QUOTE_EX: u64 = 15;
const GET_QUOTE_EX: u64 = 17;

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
        let (wants_key_id, key_id_size) = (Number(1), Number(32));
        let info = self.request(INIT_QUOTE_EX, &[(1, Bytes(&key_id())), (3, wants_key_id), (4, key_id_size)])?;
        if info.len() == Targetinfo::UNPADDED_SIZE { Ok(info) } else { Err(self.malformed()) }
    }

    /// AESM pads a quote to the size that it was offered.
    pub(super) fn quote(&self, report: &[u8]) -> io::Result<Vec<u8>> {
        let room = Number(quote::MAX_SIZE as u64);
        let padded = self.request(GET_QUOTE_EX, &[(1, Bytes(report)), (2, Bytes(&key_id())), (4, room)])?;
        quote::trim(&padded).map(Vec::from).ok_or_else(|| self.malformed())
    }

    /// Both kinds of response have an error code, and then the bytes that were asked for.
    fn request(&self, kind: u64, fields: &[(u64, Value)]) -> io::Result<Vec<u8>> {
        let response = self.exchange(&protobuf::encode(&[(kind, Bytes(&protobuf::encode(fields)))]));
        let response = response.map_err(|error| {
            self.error(&format!("does not answer ({error}); install sgx-aesm-service, and start aesmd"))
        })?;
        let Some(Bytes(body)) = protobuf::find(&response, kind) else { return Err(self.malformed()) };
        match (protobuf::find(body, 1), protobuf::find(body, 2)) {
            (Some(Number(0)), Some(Bytes(result))) => Ok(result.to_vec()),
            (Some(Number(code @ 1..)), _) => Err(self.error(&format!(
                "fails with error {code}; install libsgx-aesm-ecdsa-plugin, libsgx-aesm-quote-ex-plugin and \
                 libsgx-dcap-default-qpl, and check /etc/sgx_default_qcnl.conf"
            ))),
            _ => Err(self.malformed()),
        }
    }

    /// This too can wait, if the service has stopped taking connections.
    fn connect(&self) -> io::Result<Timed<UnixStream>> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let (mut stream, address) =
            (Timed::new(UnixStream::from(socket), PATIENCE), SocketAddrUnix::new(&self.socket)?);
        loop {
            match stream.call(Timeout::Send, |socket| Ok(net::connect(socket, &address)?)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                connected => return connected.map(|()| stream),
            }
        }
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = self.connect()?;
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
