//! The owner's end of the [handover](occlum_handover). Nothing is sent until the quote has passed every check.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use occlum_abi::attestation::quote::MAX_SIZE;
use occlum_cli::{OWNER_KEY, instance_key_file, parse_digest, quoted};
use occlum_evidence::{Expected, Quote, Trust};
use occlum_handover::{Delivered, GREETING, Grant, MAX_SECRETS_SIZE, Receipt, Verdict};

/// A host listens before its enclave has a quote, and the first one on a machine is slow.
const QUOTE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Where `occlum run --await-key` listens
    #[arg(value_name = "HOST:PORT")]
    address: String,

    /// The key that the enclave was built with [default: keys/image.key, in an instance]
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,

    /// The enclave's measurement, from `occlum print mrenclave` on a build that you made
    #[arg(long, value_name = "DIGEST", value_parser = parse_digest)]
    mrenclave: [u8; 32],

    /// Have the enclave refuse a volume with any other root digest, as after a rollback, and ask again at each start
    #[arg(long, value_name = "DIGEST", value_parser = parse_digest)]
    volume_root: Option<[u8; 32]>,

    /// Send FILE as a secret that Occlum.json names. It appears in /run/secrets, for the programs or for that shield
    #[arg(long, value_name = "[SHIELD/]NAME=FILE", value_parser = parse_secret)]
    secret: Vec<(String, PathBuf)>,

    /// Accept a simulated quote, which anyone can forge: for a rehearsal with a key that does not matter
    #[arg(long, conflicts_with = "collateral")]
    allow_simulated: bool,

    #[command(flatten)]
    trust: Trust,
}

fn parse_secret(argument: &str) -> Result<(String, PathBuf)> {
    let parts = argument.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    let (name, file) =
        parts.context("give the secret's name and the file that holds it, as in password=./password.txt")?;
    Ok((name.into(), file.into()))
}

/// Each arrives byte for byte as its file has it.
fn read_secrets(files: &[(String, PathBuf)]) -> Result<Vec<Delivered>> {
    let (mut secrets, mut room) = (Vec::<Delivered>::new(), MAX_SECRETS_SIZE);
    for (name, file) in files {
        if secrets.iter().any(|earlier| earlier.name == *name) {
            bail!("--secret names {} twice; keep one", quoted(name));
        }
        let mut secret = Delivered { name: name.clone(), contents: Vec::new().into() };
        let length = File::open(file).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut secret.contents));
        let length = length.with_context(|| format!("cannot read {}, the file of {}", quoted(file), quoted(name)))?;
        room = room.checked_sub(length).with_context(|| {
            format!("with {} the secrets take more than 1 MiB; put large files in the image", quoted(file))
        })?;
        secrets.push(secret);
    }
    Ok(secrets)
}

/// A connection to a host, which has sent its enclave's quote.
pub struct Connection {
    stream: TcpStream,
    pub quote: Quote,
}

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        const FIX: &str = "check that `occlum run --await-key` listens there";
        let mut stream =
            TcpStream::connect(address).map_err(|error| anyhow!("cannot connect to {address}: {error}; {FIX}"))?;
        let bytes = read_request(&mut stream).map_err(|error| anyhow!("{address} sends no quote: {error}; {FIX}"))?;
        let quote = Quote::parse(bytes).with_context(|| format!("what {address} sends is not an SGX quote"))?;
        Ok(Self { stream, quote })
    }

    fn send(&mut self, reply: &[u8]) -> io::Result<Receipt> {
        let mut receipt = Receipt::default();
        self.stream.write_all(&[&(reply.len() as u32).to_le_bytes(), reply].concat())?;
        self.stream.read_exact(&mut receipt).map(|()| receipt)
    }
}

fn read_request(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    stream.set_read_timeout(Some(QUOTE_TIMEOUT))?;
    let mut header = [0; GREETING.len() + 4];
    stream.read_exact(&mut header)?;
    let length = header.strip_prefix(GREETING).and_then(|length| length.try_into().ok()).map(u32::from_le_bytes);
    let length = length.filter(|&length| length as usize <= MAX_SIZE);
    let mut quote = vec![0; length.ok_or_else(|| io::Error::other("it speaks another protocol"))? as usize];
    stream.read_exact(&mut quote).map(|()| quote)
}

pub fn provision(options: &Options) -> Result<()> {
    let key_file = options.image_key.clone().map_or_else(instance_key_file, Ok)?;
    let (key, secrets) = (OWNER_KEY.read(&key_file)?, read_secrets(&options.secret)?);
    let what = if secrets.is_empty() { "the key" } else { "the key and the secrets" };
    let grant = Grant { key, volume_root: options.volume_root, secrets };
    let mut connection = Connection::open(&options.address)?;
    check(options, &connection.quote).context("the key was not sent")?;
    let (reply, session) = occlum_handover::reply(&connection.quote.report.reportdata, &grant, &mut UnwrapErr(SysRng))
        .context("the key was not sent: the quote is not the LibOS's request for it, so distrust that host")?;

    match connection.send(&reply).ok().and_then(|receipt| session.verdict(&receipt)) {
        Some(Verdict::Accepted) if connection.quote.is_simulated => {
            eprintln!("The simulated enclave has {what}, and so has its host");
        }
        Some(Verdict::Accepted) => eprintln!("The enclave has {what}"),
        Some(Verdict::WrongKey) => {
            bail!("the enclave was built with another key than {}; it still waits", quoted(&key_file))
        }
        Some(Verdict::WrongSecrets) => bail!(
            "the enclave wants other secrets, and still waits; give one --secret for each name under \"secrets\" in its \
             Occlum.json, and no other"
        ),
        None => bail!("the enclave in the quote gave no receipt, so it may not have the key; try again"),
    }
    Ok(())
}

fn check(options: &Options, quote: &Quote) -> Result<()> {
    match (quote.is_simulated, options.allow_simulated) {
        (true, false) => bail!("the quote is simulated, so it proves nothing; for a rehearsal, add --allow-simulated"),
        (true, true) => {}
        (false, _) => drop(options.trust.check(quote)?),
    }
    Expected::measurement(options.mrenclave).check(&quote.report)
}
