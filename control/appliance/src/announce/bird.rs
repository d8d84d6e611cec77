//! Asks BIRD whether any router hears what it announces.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::watch,
    time::timeout,
};

use crate::tasks::every;

const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it ends the polling.
pub(super) struct Bird {
    pub(super) socket: PathBuf,
    silence: watch::Receiver<Option<String>>,
}

impl Bird {
    pub(super) fn follow(socket: PathBuf, silence: Option<String>) -> Self {
        let ((sender, silence), path) = (watch::channel(silence), socket.clone());
        tokio::spawn(async move {
            let mut poll = every(POLL);
            while !sender.is_closed() {
                poll.tick().await;
                sender.send_replace(match timeout(PATIENCE, has_session(&path)).await {
                    Ok(Ok(true)) => None,
                    Ok(Ok(false)) => Some("BIRD has no BGP session up".into()),
                    Ok(Err(error)) => {
                        Some(format!("cannot ask BIRD at {}: {}", path.display(), error.kind()))
                    }
                    Err(_) => Some("BIRD does not answer".into()),
                });
            }
        });
        Self { socket, silence }
    }

    /// Why no router hears the chassis.
    pub(super) fn silence(&self) -> Option<String> {
        self.silence.borrow().clone()
    }
}

/// A reply's lines start with a four-digit code and a dash, or with a space for the same code as
/// before. A code and a space mark its last line.
async fn has_session(socket: &Path) -> io::Result<bool> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(b"show protocols\n").await?;
    let (mut lines, mut is_up) = (BufReader::new(stream).lines(), false);
    while let Some(line) = lines.next_line().await? {
        let is_last = line.as_bytes().get(4) == Some(&b' ') && !line.starts_with(' ');
        // 0001 is the greeting.
        if is_last && !line.starts_with("0001") {
            return Ok(is_up);
        }
        // Name, protocol, table, state, since, and info.
        let columns: Vec<_> = line.split_whitespace().collect();
        is_up |= columns.get(1) == Some(&"BGP") && columns.last() == Some(&"Established");
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
