//! Gets a TLS server's certificate, by a handshake in which the server signs with that certificate's key. No data is
//! sent.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use occlum_evidence::public_key_of;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

const HTTPS_PORT: u16 = 443;

#[derive(Clone)]
pub struct Server {
    name: ServerName<'static>,
    port: u16,
}

impl FromStr for Server {
    type Err = &'static str;

    /// Also takes an address as it is copied from a browser.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a server such as example.org, 192.0.2.1:8443 or [::1]:8443";
        let text = text.trim();
        let text = text.strip_prefix("https://").map_or(text, |url| url.split(['/', '?', '#']).next().unwrap_or(url));
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<IpAddr>().is_err() => {
                (host, port.parse().map_err(|_| EXPECTED)?)
            }
            _ => (text, HTTPS_PORT),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        Ok(Self { name: host.to_owned().try_into().map_err(|_| EXPECTED)?, port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name.to_str() {
            host if host.contains(':') => write!(formatter, "[{host}]:{}", self.port),
            host => write!(formatter, "{host}:{}", self.port),
        }
    }
}

impl Server {
    pub fn certificate(&self, timeout: Duration) -> Result<Vec<u8>> {
        let deadline = Instant::now() + timeout;
        let stream = self
            .connect(timeout)
            .map_err(|error| anyhow!("cannot connect to {self}: {error}; check that the server listens there"))?;
        let mut stream = Timed { stream, deadline };
        let mut connection = ClientConnection::new(Arc::new(configuration()?), self.name.clone())?;
        while connection.is_handshaking() {
            connection.complete_io(&mut stream).map_err(|error| self.explain(&error))?;
        }
        // This only keeps a complaint out of the server's log.
        connection.send_close_notify();
        let _ = connection.write_tls(&mut stream);
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        Ok(certificate.with_context(|| format!("{self} sent no certificate"))?.to_vec())
    }

    /// The addresses share the time, so that a silent one does not hide the next.
    fn connect(&self, timeout: Duration) -> io::Result<TcpStream> {
        let addresses: Vec<_> = (&*self.name.to_str(), self.port).to_socket_addrs()?.collect();
        let mut connected = Err(ErrorKind::NotFound.into());
        for address in &addresses {
            connected = connected.or_else(|_| TcpStream::connect_timeout(address, timeout / addresses.len() as u32));
        }
        connected
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(Error::InvalidCertificate(CertificateError::BadSignature)) => {
                anyhow!("{self} does not hold the key of the certificate that it shows, so distrust it")
            }
            _ if error.kind() == ErrorKind::TimedOut => {
                anyhow!("{self} did not finish the handshake in time; check the port, or raise --timeout")
            }
            _ => anyhow!("the handshake with {self} failed ({error}); check that it serves TLS 1.2 or 1.3 there"),
        }
    }
}

/// A stream that a server cannot keep open for ever, even by sending a byte now and then.
struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            result => result,
        }
    }
}

/// What a client sends in a handshake fits the socket's buffer, so a write does not wait.
impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn configuration() -> Result<ClientConfig> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but this connection carries no data")]
    let provider = rustls::crypto::ring::default_provider();
    let verifier = Arc::new(HoldsItsKey(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// Checks only the handshake's signature, and leaves the certificate to the caller.
///
/// The key is read by the code that compares it with the quote, so that two parsers cannot see two keys.
#[derive(Debug)]
struct HoldsItsKey(WebPkiSupportedAlgorithms);

fn key_of(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(public_key_of(certificate).map_err(|_| CertificateError::BadEncoding)?.into())
}

impl ServerCertVerifier for HoldsItsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = key_of(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
        let of_scheme = self.0.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if algorithms.any(|&algorithm| key.verify_signature(algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key_of(certificate)?, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
