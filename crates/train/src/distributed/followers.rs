//! Starting this machine's other ranks, and seeing that none outlives this one.

use std::io;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::placement::{LAUNCHED, Placement};
use super::secret::{self, Secret};
use crate::Host;

const POLL: Duration = Duration::from_millis(10);

/// The ranks that this process has started.
#[derive(Default)]
pub(super) struct Followers {
    host: Option<Host>,
    children: Vec<(usize, Child)>,
}

impl Followers {
    pub(super) fn new(host: Option<Host>) -> Self {
        Self { host, children: Vec::new() }
    }

    /// This very command again, or the one that does the same as the host's call.
    fn command(&self) -> io::Result<Command> {
        if let Some(Host { program, arguments }) = &self.host {
            let missing =
                || io::Error::other("the ferroseq command, which runs them, is not installed");
            let mut command = Command::new(program.as_ref().ok_or_else(missing)?);
            command.args(arguments);
            return Ok(command);
        }
        let mut command = Command::new(std::env::current_exe()?);
        let mut arguments = std::env::args_os();
        let _name = arguments.next().unwrap_or_default();
        // A link's name may say which command this is.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::arg0(&mut command, _name);
        command.args(arguments);
        Ok(command)
    }

    pub(super) fn start(
        &mut self,
        placement: &Placement,
        port: u16,
        secret: &Secret,
    ) -> io::Result<()> {
        for local in 1..=placement.followers {
            let mut command = self.command()?;
            let rank = placement.rank + local;
            let numbers = [
                ("RANK", rank),
                ("WORLD_SIZE", placement.ranks),
                ("LOCAL_RANK", local),
                (LAUNCHED, port.into()),
            ];
            command
                .envs(numbers.map(|(name, number)| (name, number.to_string())))
                .env("MASTER_ADDR", &placement.host)
                .env(secret::VARIABLE, &secret.text);
            self.children.push((rank, command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?));
        }
        Ok(())
    }

    pub(super) fn check(&mut self) -> io::Result<()> {
        let ended = self
            .children
            .iter_mut()
            .find_map(|(rank, child)| Some((rank, child.try_wait().ok()??)));
        ended.map_or(Ok(()), |(rank, status)| {
            Err(io::Error::other(format!("rank {rank} has ended ({status})")))
        })
    }
}

impl Drop for Followers {
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(5);
        for (_, child) in &mut self.children {
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                sleep(POLL);
            }
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
