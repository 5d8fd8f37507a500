//! A small HTTP server on tokio. Nothing in it is particular to Occlum.
//!
//! Usage: tokio-server PORT
//! SIGHUP prints the number of requests. SIGTERM ends the server, once it has answered those that are under way.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

const LONGEST_HEAD: u64 = 8192;

static REQUESTS: AtomicU64 = AtomicU64::new(0);

#[tokio::main(worker_threads = 4)]
async fn main() -> io::Result<()> {
    let Some(port) = std::env::args().nth(1).and_then(|port| port.parse().ok()) else {
        eprintln!("usage: tokio-server PORT");
        std::process::exit(2);
    };
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                connections.spawn(serve(accepted?.0, stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = hangup.recv() => println!("requests so far: {}", REQUESTS.load(Ordering::Relaxed)),
            _ = terminate.recv() => break,
        }
    }
    drop((listener, stop));
    connections.join_all().await;
    println!("stopped, with every request answered");
    Ok(())
}

async fn serve(stream: TcpStream, mut stopping: watch::Receiver<()>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let path = tokio::select! {
            path = read_request(&mut stream) => path?,
            _ = stopping.changed() => return Ok(()),
        };
        REQUESTS.fetch_add(1, Ordering::Relaxed);
        // In a task of its own, so that a panic ends only that.
        let (status, body) = match tokio::spawn(answer(path)).await {
            Ok(Some(body)) => ("200 OK", body),
            Ok(None) => ("404 Not Found", "There is no such page".into()),
            Err(_) => ("500 Internal Server Error", "The handler panicked".into()),
        };
        let response = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}\n", body.len() + 1);
        stream.write_all(response.as_bytes()).await?;
    }
}

/// Reads a request's head, and returns its path.
async fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut limited = stream.take(LONGEST_HEAD);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if limited.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head.split(' ').nth(1).unwrap_or_default().to_owned())
}

async fn answer(path: String) -> Option<String> {
    match path.as_str() {
        "/" => Some(format!("Hello from tokio, on {} threads", Handle::current().metrics().num_workers())),
        "/panic" => panic!("as requested"),
        _ => {
            let duration = Duration::from_millis(path.strip_prefix("/sleep/")?.parse().ok()?);
            println!("sleeping for {duration:?}");
            let start = Instant::now();
            tokio::time::sleep(duration).await;
            Some(format!("Slept for {} ms", start.elapsed().as_millis()))
        }
    }
}
