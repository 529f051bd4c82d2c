//! Starting this machine's other ranks, and seeing that none outlives this one.

use std::io;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::placement::{LAUNCHED, Placement};
use super::secret::{self, Secret};

const POLL: Duration = Duration::from_millis(10);

/// The ranks that this process has started.
#[derive(Default)]
pub(super) struct Followers(Vec<(usize, Child)>);

impl Followers {
    /// Each is this very command again.
    pub(super) fn start(
        &mut self,
        placement: &Placement,
        port: u16,
        secret: &Secret,
    ) -> io::Result<()> {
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
                .env("MASTER_ADDR", &placement.host)
                .env(secret::VARIABLE, &secret.text);
            self.0.push((rank, command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?));
        }
        Ok(())
    }

    pub(super) fn check(&mut self) -> io::Result<()> {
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
