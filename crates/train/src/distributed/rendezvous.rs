//! The rendezvous: connecting all ranks to rank 0.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferroseq_data::check_cancelled;

use super::followers::Followers;
use super::handshake::{admit, introduce};
use super::placement::{LAUNCHED, Placement};
use super::secret::{self, Secret};
use crate::Error;

/// Loading a very large corpus from a slow disk takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);
/// A machine that has only just started may not have its name yet. Nor has one that is mistyped.
const PATIENCE_FOR_A_NAME: Duration = Duration::from_secs(120);
/// Rank 0 answers one caller at a time.
const TIME_FOR_A_CALLER: Duration = Duration::from_secs(5);
const TIME_FOR_AN_ANSWER: Duration = Duration::from_secs(120);
/// After this a rank says what it is waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(10);

/// Starts the followers, and returns each connection with the rank at its other end, in their order.
pub(super) fn connect(
    placement: &Placement,
    followers: &mut Followers,
) -> crate::Result<Vec<(usize, TcpStream)>> {
    let starts_all = placement.followers + 1 == placement.ranks;
    let secret = if starts_all { Secret::random() } else { Secret::shared() };
    let secret = secret.map_err(|cause| cannot_meet(placement, &cause))?;
    if placement.rank == 0 {
        return listen(placement, followers, &secret)
            .map_err(|cause| cannot_meet(placement, &cause));
    }
    let called = followers.start(placement, placement.port, &secret).and_then(|()| call(placement));
    let stream = called.map_err(|cause| cannot_meet(placement, &cause))?;
    match introduce(&stream, placement.rank, &secret) {
        Ok(()) => Ok(vec![(0, stream)]),
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Err(Error::settings(
            format!(
                "rank {} and rank 0 at {} do not have the same secret; this one's is from {}",
                placement.rank, placement.host, secret.origin
            ),
            format!(
                "unless the machines share a home folder, set {} to the same text on each",
                secret::VARIABLE
            ),
        )),
        Err(cause) => Err(cannot_meet(placement, &cause)),
    }
}

pub(super) fn cannot_meet(placement: &Placement, cause: &io::Error) -> Error {
    let Placement { rank, host, port, .. } = placement;
    Error::new(
        crate::ErrorKind::Io,
        format!("rank {rank} cannot meet the others at {host}, port {port}: {cause}"),
        "every machine must reach rank 0 there; --distributed-init-method chooses another place, as do --distributed-listen-address and, under a launcher, --distributed-port",
    )
}

fn listen(
    placement: &Placement,
    followers: &mut Followers,
    secret: &Secret,
) -> io::Result<Vec<(usize, TcpStream)>> {
    let host = &*placement.host;
    let listener = match placement.listen_address {
        Some(address) => TcpListener::bind((address, placement.port))?,
        None if host == "localhost" || host.parse::<IpAddr>().is_ok() => {
            TcpListener::bind((host, placement.port))?
        }
        // A machine's own name often stands for its loopback address, which other machines cannot reach.
        None => TcpListener::bind(("0.0.0.0", placement.port))?,
    };
    listener.set_nonblocking(true)?;
    followers.start(placement, listener.local_addr()?.port(), secret)?;
    let started = Instant::now();
    let mut streams = BTreeMap::new();
    let mut has_warned = false;
    let mut is_silent = true;
    while let Some(absent) = (1..placement.ranks).find(|rank| !streams.contains_key(rank)) {
        check_cancelled().map_err(io::Error::other)?;
        if started.elapsed() > PATIENCE {
            return Err(io::Error::other(format!(
                "rank {absent} has not come in {} s",
                PATIENCE.as_secs()
            )));
        }
        if started.elapsed() > SILENT_WAIT && std::mem::take(&mut is_silent) {
            log::warn!(
                "rank 0 of {} is waiting at {} for rank {absent}",
                placement.ranks,
                listener.local_addr()?
            );
        }
        let (stream, address) = match listener.accept() {
            Ok(caller) => caller,
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) =>
            {
                followers.check()?;
                sleep(POLL);
                continue;
            }
            Err(cause) => return Err(cause),
        };
        let ready = stream
            .set_nonblocking(false)
            .and_then(|()| stream.set_read_timeout(Some(TIME_FOR_A_CALLER)));
        // Whatever else connects is turned away, and must not be able to end the run.
        match ready.and_then(|()| admit(&stream, secret)) {
            Ok(rank) if (1..placement.ranks).contains(&rank) => {
                streams.insert(rank, stream);
            }
            Ok(rank) => {
                let ranks = placement.ranks;
                return Err(io::Error::other(format!(
                    "rank {rank} has called, but this one's --distributed-world-size is {ranks}"
                )));
            }
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && !has_warned => {
                log::warn!(
                    "a caller from {} is turned away: it does not have the secret from {}",
                    address.ip(),
                    secret.origin
                );
                has_warned = true;
            }
            _ => {}
        }
    }
    Ok(streams.into_iter().collect())
}

fn call(placement: &Placement) -> io::Result<TcpStream> {
    // Rank 0 listens before it starts a rank, so for those a refusal is final.
    let is_its_follower =
        std::env::var_os(LAUNCHED).is_some() && placement.device == Some(placement.rank);
    let resolve = || Ok((&*placement.host, placement.port).to_socket_addrs()?.collect());
    let stream = if is_its_follower {
        connect_in_time(resolve, Duration::ZERO)?
    } else {
        connect_in_time(resolve, SILENT_WAIT).or_else(|cause| {
            let Placement { rank, host, port, .. } = placement;
            log::warn!("rank {rank} is waiting for rank 0 at {host}, port {port}: {cause}");
            connect_in_time(resolve, PATIENCE)
        })?
    };
    stream.set_read_timeout(Some(TIME_FOR_AN_ANSWER))?;
    Ok(stream)
}

/// Tries until rank 0's machine has its name, is up, and listens.
fn connect_in_time(
    mut resolve: impl FnMut() -> io::Result<Vec<SocketAddr>>,
    patience: Duration,
) -> io::Result<TcpStream> {
    use ErrorKind::{ConnectionRefused, HostUnreachable, TimedOut};
    let started = Instant::now();
    loop {
        let (cause, limit) = match resolve().map(|addresses| TcpStream::connect(&addresses[..])) {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(cause))
                if matches!(cause.kind(), ConnectionRefused | HostUnreachable | TimedOut) =>
            {
                (cause, patience)
            }
            Ok(Err(cause)) => return Err(cause),
            Err(cause) => (cause, patience.min(PATIENCE_FOR_A_NAME)),
        };
        if started.elapsed() >= limit {
            return Err(cause);
        }
        check_cancelled().map_err(io::Error::other)?;
        sleep(20 * POLL);
    }
}

#[test]
fn a_name_that_does_not_resolve_yet_is_tried_again() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let unknown = || Err(io::Error::other("Name or service not known"));
    let mut answers = [unknown(), unknown(), Ok(vec![address])].into_iter();
    assert_eq!(connect_in_time(|| answers.next().unwrap(), PATIENCE)?.peer_addr()?, address);
    Ok(())
}
