//! Either end of an HTTP/1.1 connection, written apart from the proxy's own framing.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;
use tenbin_lab::PATIENCE;

pub(crate) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub(crate) struct Peer {
    pub(crate) stream: BufReader<Box<dyn Stream>>,
    socket: Option<TcpStream>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub(crate) start: String,
    /// Names in lower case. Trailers are added at the end.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    /// A request's target, or a response's status.
    pub(crate) fn target(&self) -> &str {
        self.start.split(' ').nth(1).unwrap()
    }

    pub(crate) fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    pub(crate) fn all(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(other, _)| other == name).map(|(_, value)| &**value).collect()
    }

    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> String {
        self.all(name).join(" | ")
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The status, and the error in `Proxy-Status` if the proxy made it.
    pub(crate) fn outcome(&self) -> String {
        let status = self.header("proxy-status");
        let error = status.split("; ").find_map(|part| part.strip_prefix("error="));
        error.map_or(self.target().into(), |error| format!("{} {error}", self.status()))
    }
}

impl Peer {
    pub(crate) fn over(stream: impl Stream + 'static) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), socket: None }
    }

    /// `wrap` may put TLS on the socket.
    pub(crate) fn wrapping<S: Stream + 'static>(
        socket: TcpStream,
        wrap: impl FnOnce(TcpStream) -> S,
    ) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket: socket.try_clone().ok(), ..Self::over(wrap(socket)) }
    }

    pub(crate) fn connect(to: SocketAddr) -> Self {
        Self::wrapping(TcpStream::connect(to).unwrap(), |socket| socket)
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        self.socket.as_ref().unwrap()
    }

    pub(crate) fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())
    }

    #[track_caller]
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    pub(crate) fn answer(&mut self, status: u16, text: &str) {
        let _ = self.try_send(format!(
            "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{text}",
            text.len()
        ));
    }

    pub(crate) fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line).ok()?;
        line.strip_suffix("\r\n").map(Into::into)
    }

    pub(crate) fn bytes(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.stream.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    fn fields(&mut self, message: &mut Message) -> Option<()> {
        while let Some((name, value)) = self.line()?.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().into()));
        }
        Some(())
    }

    /// `None` if the connection ends first.
    pub(crate) fn head(&mut self) -> Option<Message> {
        let mut message = Message { start: self.line()?, ..Message::default() };
        self.fields(&mut message).map(|()| message)
    }

    /// The last one is empty.
    pub(crate) fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.line()?, 16).unwrap();
        self.bytes(size).filter(|_| size == 0 || self.line().is_some())
    }

    pub(crate) fn body(&mut self, mut head: Message) -> Option<Message> {
        if head.header("transfer-encoding") == "chunked" {
            while let chunk @ [_, ..] = &self.chunk()?[..] {
                head.body.extend(chunk);
            }
            self.fields(&mut head)?;
        } else {
            head.body = self.bytes(head.header("content-length").parse().unwrap_or(0))?;
        }
        Some(head)
    }

    pub(crate) fn message(&mut self) -> Option<Message> {
        self.head().and_then(|head| self.body(head))
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).message().expect("a whole response")
    }

    #[track_caller]
    pub(crate) fn get(&mut self, host: &str, target: &str) -> Message {
        self.ask(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n"))
    }

    /// All that comes until the connection is closed or reset.
    #[track_caller]
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        let mut rest = vec![];
        let ended = self.stream.read_to_end(&mut rest);
        assert!(
            !ended.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            "it stayed open"
        );
        rest
    }
}
