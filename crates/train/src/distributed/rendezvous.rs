//! The rendezvous: starting this machine's other ranks, and connecting all ranks to rank 0.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::placement::{LAUNCHED, Placement};

/// Loading a very large corpus from a slow disk takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);
const POLL: Duration = Duration::from_millis(10);
const GREETING: &[u8; 8] = b"ferroseq";

/// The ranks that this process has started.
#[derive(Default)]
pub(super) struct Followers(Vec<(usize, Child)>);

impl Followers {
    /// Each is this very command again.
    fn start(&mut self, placement: &Placement, port: u16) -> io::Result<()> {
        for local in 1..=placement.followers {
            let mut command = Command::new(std::env::current_exe()?);
            let mut arguments = std::env::args_os();
            let _name = arguments.next().unwrap_or_default();
            // A link's name may say which command this is.
            #[cfg(unix)]
            std::os::unix::process::CommandExt::arg0(&mut command, _name);
            let rank = placement.rank + local;
            let numbers = [
                ("RANK", rank),
                ("WORLD_SIZE", placement.ranks),
                ("LOCAL_RANK", local),
                (LAUNCHED, port.into()),
            ];
            command
                .args(arguments)
                .envs(numbers.map(|(name, number)| (name, number.to_string())))
                .env("MASTER_ADDR", &placement.host);
            self.0.push((rank, command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?));
        }
        Ok(())
    }

    fn check(&mut self) -> io::Result<()> {
        let ended =
            self.0.iter_mut().find_map(|(rank, child)| Some((rank, child.try_wait().ok()??)));
        ended.map_or(Ok(()), |(rank, status)| {
            Err(io::Error::other(format!("rank {rank} has ended ({status})")))
        })
    }
}

impl Drop for Followers {
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(5);
        for (_, child) in &mut self.0 {
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                sleep(POLL);
            }
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Returns each connection with the rank at its other end, in the order of the ranks.
pub(super) fn connect(
    placement: &Placement,
    followers: &mut Followers,
) -> io::Result<Vec<(usize, TcpStream)>> {
    let host = &*placement.host;
    let port = placement.port;
    if placement.rank > 0 {
        followers.start(placement, port)?;
        return Ok(vec![(0, call(placement)?)]);
    }
    // A machine's own name often stands for its loopback address, which other machines cannot reach.
    let is_literal = host == "localhost" || host.parse::<IpAddr>().is_ok();
    let listener = TcpListener::bind((if is_literal { host } else { "0.0.0.0" }, port))?;
    listener.set_nonblocking(true)?;
    followers.start(placement, listener.local_addr()?.port())?;
    let started = Instant::now();
    let mut streams = std::collections::BTreeMap::new();
    while let Some(absent) = (1..placement.ranks).find(|rank| !streams.contains_key(rank)) {
        match listener.accept() {
            Ok((stream, _)) => streams.extend(
                caller(&stream)
                    .ok()
                    .filter(|rank| (1..placement.ranks).contains(rank))
                    .map(|rank| (rank, stream)),
            ),
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
            Err(_) if started.elapsed() > PATIENCE => {
                return Err(io::Error::other(format!(
                    "rank {absent} has not come in {} s",
                    PATIENCE.as_secs()
                )));
            }
            Err(_) => followers.check().map(|()| sleep(POLL))?,
        }
    }
    Ok(streams.into_iter().collect())
}

/// The rank that is calling. Anything else that connects is turned away.
fn caller(mut stream: &TcpStream) -> io::Result<usize> {
    let mut words = [[0; 8]; 2];
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.read_exact(words.as_flattened_mut())?;
    if words[0] == *GREETING {
        Ok(u64::from_le_bytes(words[1]) as usize)
    } else {
        Err(ErrorKind::InvalidData.into())
    }
}

fn call(placement: &Placement) -> io::Result<TcpStream> {
    // Rank 0 listens before it starts a rank, so for those a refusal is final.
    let is_its_follower =
        std::env::var_os(LAUNCHED).is_some() && placement.device == Some(placement.rank);
    let started = Instant::now();
    loop {
        match TcpStream::connect((&*placement.host, placement.port)) {
            Ok(mut stream) => {
                return stream
                    .write_all(&[*GREETING, (placement.rank as u64).to_le_bytes()].concat())
                    .map(|()| stream);
            }
            Err(cause)
                if is_its_follower
                    || cause.kind() != ErrorKind::ConnectionRefused
                    || started.elapsed() > PATIENCE =>
            {
                return Err(cause);
            }
            Err(_) => sleep(10 * POLL),
        }
    }
}
