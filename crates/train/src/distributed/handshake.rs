//! How a rank and rank 0 prove to each other that they have the run's secret, without sending it.
//!
//! The caller sends a greeting, its rank and a nonce, and rank 0 a nonce of its own. The caller then
//! sends an HMAC-SHA256 of all that. Only if it is right does rank 0 answer with another.

use std::io::{self, ErrorKind, Read, Write};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::secret::{Secret, random_bytes};

const GREETING: &[u8; 8] = b"ferrosq2";

#[derive(Clone, Copy)]
enum Side {
    Caller,
    Listener,
}

/// What a proof is of.
struct Challenge {
    rank: [u8; 8],
    nonces: [[u8; 32]; 2],
}

fn receive<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

impl Challenge {
    /// The side is part of it, so that no one can send a proof back as its own.
    fn code(&self, secret: &Secret, side: Side) -> Hmac<Sha256> {
        Hmac::new_from_slice(secret.text.as_bytes())
            .expect("HMAC takes a key of any length")
            .chain_update([side as u8])
            .chain_update(self.rank)
            .chain_update(self.nonces.as_flattened())
    }

    fn prove(&self, stream: &mut impl Write, secret: &Secret, side: Side) -> io::Result<()> {
        stream.write_all(&self.code(secret, side).finalize().into_bytes())
    }

    fn verify(&self, stream: &mut impl Read, secret: &Secret, side: Side) -> io::Result<()> {
        let proof: [u8; 32] = receive(stream)?;
        self.code(secret, side).verify_slice(&proof).map_err(|_| ErrorKind::PermissionDenied.into())
    }
}

/// Rank 0's side. Returns the caller's rank, or `PermissionDenied` if it has another secret.
pub(super) fn admit(mut stream: impl Read + Write, secret: &Secret) -> io::Result<usize> {
    if receive(&mut stream)? != *GREETING {
        return Err(ErrorKind::InvalidData.into());
    }
    let challenge =
        Challenge { rank: receive(&mut stream)?, nonces: [receive(&mut stream)?, random_bytes()?] };
    stream.write_all(&challenge.nonces[1])?;
    challenge.verify(&mut stream, secret, Side::Caller)?;
    challenge.prove(&mut stream, secret, Side::Listener)?;
    Ok(u64::from_le_bytes(challenge.rank) as usize)
}

/// The other side. It gives `PermissionDenied` if either turns the other away.
pub(super) fn introduce(
    mut stream: impl Read + Write,
    rank: usize,
    secret: &Secret,
) -> io::Result<()> {
    let rank = (rank as u64).to_le_bytes();
    let nonce = random_bytes()?;
    stream.write_all(&[&GREETING[..], &rank, &nonce].concat())?;
    let answer = receive(&mut stream).map_err(|cause| {
        io::Error::other(format!(
            "what listens there does not answer as this version of ferroseq does ({cause})"
        ))
    })?;
    let challenge = Challenge { rank, nonces: [nonce, answer] };
    challenge.prove(&mut stream, secret, Side::Caller)?;
    challenge
        .verify(&mut stream, secret, Side::Listener)
        .map_err(|_| ErrorKind::PermissionDenied.into())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    /// What the caller, rank 5, makes of a listener that does `listen`.
    fn call<T: Send>(
        secret: &Secret,
        listen: impl FnOnce(TcpStream) -> T + Send,
    ) -> (io::Result<()>, T) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            let listening = scope.spawn(|| listen(listener.accept().unwrap().0));
            (introduce(stream, 5, secret), listening.join().unwrap())
        })
    }

    #[test]
    fn only_the_same_secret_is_admitted() {
        let [own, other] = [(); 2].map(|()| Secret::random().unwrap());
        let (called, admitted) = call(&own, |stream| admit(stream, &own));
        assert!(called.is_ok() && admitted.unwrap() == 5);
        let (called, admitted) = call(&other, |stream| admit(stream, &own));
        assert_eq!(
            [called.unwrap_err().kind(), admitted.unwrap_err().kind()],
            [ErrorKind::PermissionDenied; 2]
        );
    }

    #[test]
    fn a_listener_that_echoes_the_proof_is_not_believed() {
        let (called, ()) = call(&Secret::random().unwrap(), |mut stream| {
            let _hello: [u8; 48] = receive(&mut stream).unwrap();
            stream.write_all(&[7; 32]).unwrap();
            let proof: [u8; 32] = receive(&mut stream).unwrap();
            stream.write_all(&proof).unwrap();
        });
        assert_eq!(called.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}
