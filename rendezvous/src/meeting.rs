//! Where task 0 listens, and how the others call it there.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ncclscope_server::Connections;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::rustls;

use crate::contact::{self, Contact};
use crate::messages::{Hello, Purpose, Welcome, release};
use crate::tls::SERVER_NAME;
use crate::{SECRET_VARIABLE, Secret, Stream, Variables, host_name, receive, send};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Thousands of tasks may call at once.
const GREET_WITHIN: Duration = Duration::from_secs(10);
/// Of callers that have not yet proved the secret.
const MAX_STRANGERS: usize = 2048;

/// A host and a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Address(String, u16);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (host, port) =
                text.trim().trim_start_matches("tcp://").trim_end_matches('/').rsplit_once(':')?;
            let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            let is_name =
                !host.is_empty() && host.chars().all(|it| it.is_alphanumeric() || "-._".contains(it));
            let host = bracketed.filter(|it| it.parse::<Ipv6Addr>().is_ok()).or(is_name.then_some(host))?;
            Some(Self(host.into(), port.parse().ok().filter(|&port| port > 0)?))
        };
        parse().ok_or("write HOST:PORT or [IPv6]:PORT, such as node0:29618")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(host, port) = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Where a job's tasks meet.
#[derive(Clone, Debug, PartialEq)]
pub enum Meeting {
    /// Where the user says.
    At(Address, Secret),
    /// Where a private file says. It is in each of the folders, since any of them may be a node's own.
    Published {
        /// What tells the job from the user's others.
        job: String,
        /// Where the job was started, and the user's cache.
        folders: Vec<PathBuf>,
    },
}

/// Task 0's end. Its files go when it is dropped.
pub struct Host {
    /// For [`accept`].
    pub listener: TcpListener,
    /// Likewise.
    pub secret: Secret,
    files: Vec<PathBuf>,
}

impl Drop for Host {
    fn drop(&mut self) {
        self.files.iter().for_each(|file| drop(std::fs::remove_file(file)));
    }
}

/// One that has proved the secret, and waits for a [`Welcome`].
pub struct Caller {
    /// What it has called for.
    pub purpose: Purpose,
    /// Its address.
    pub peer: IpAddr,
    /// The address of ours that it called.
    pub called: IpAddr,
    /// The connection.
    pub stream: Box<dyn Stream>,
}

impl Meeting {
    pub(crate) fn published(job: String, started_in: Option<PathBuf>, variables: Variables<'_>) -> Self {
        Self::Published { job, folders: folders(started_in, variables) }
    }

    /// This user's jobs whose names start so, the latest first. They may have ended.
    pub fn of_jobs(prefix: &str, variables: Variables<'_>) -> Vec<Self> {
        let folders = folders(None, variables);
        let mut jobs = Vec::from_iter(folders.iter().flat_map(|folder| contact::list(folder)));
        jobs.sort_unstable_by(|a, b| b.cmp(a));
        jobs.dedup_by(|a, b| a.1 == b.1);
        let jobs = jobs.into_iter().filter(|(_, job)| job.starts_with(prefix));
        jobs.map(|(_, job)| Self::Published { job, folders: folders.clone() }).collect()
    }

    /// Listens, and tells the others where. `node` is another name that this host goes by.
    pub fn open(&self, node: &str) -> Result<Host> {
        match self {
            Self::At(Address(host, port), secret) => {
                // Any other name may stand for several addresses, or for one that is translated.
                let loopback = if host == "localhost" { "127.0.0.1" } else { host };
                let listener = listen(loopback.parse().ok().filter(IpAddr::is_loopback), *port)
                    .with_context(|| format!("cannot listen on port {port}"))?;
                Ok(Host { listener, secret: secret.clone(), files: Vec::new() })
            }
            Self::Published { job, folders } => {
                let (listener, secret) = (listen(None, 0).context("cannot listen")?, Secret::generate());
                let mut hosts = vec![host_name(), node.into()];
                hosts.dedup();
                let port = listener.local_addr()?.port();
                let contact = Contact { job: job.clone(), hosts, port, secret: secret.clone() };
                let (mut files, mut failures) = (Vec::new(), Vec::new());
                for folder in folders {
                    match contact.write(folder) {
                        Ok(file) => files.push(file),
                        Err(error) => failures.push(format!("{} ({error:#})", folder.display())),
                    }
                }
                if files.is_empty() {
                    bail!("cannot leave the other tasks a file in {}", failures.join(" or "));
                }
                Ok(Host { listener, secret, files })
            }
        }
    }

    /// One attempt. `purpose` is given the secret, and the error says what to do.
    pub async fn call(&self, purpose: impl FnOnce(&Secret) -> Result<Purpose>) -> Result<Box<dyn Stream>> {
        let meeting = self.clone();
        // A network file system can hang.
        let (addresses, secret) = spawn_blocking(move || meeting.addresses()).await??;
        let hello = Hello { release: release(), purpose: serde_json::to_value(purpose(&secret)?)? };
        let mut failure = None;
        for address in addresses {
            match call(&address, &secret, &hello).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = failure.or(Some(error.context(format!("calling {address}")))),
            }
        }
        Err(failure.unwrap_or_else(|| anyhow!("task 0 has no name")))
    }

    fn addresses(self) -> Result<(Vec<Address>, Secret)> {
        let (job, folders) = match self {
            Self::At(address, secret) => return Ok((vec![address], secret)),
            Self::Published { job, folders } => (job, folders),
        };
        let mut failures = Vec::new();
        for folder in &folders {
            match Contact::read(folder, &job) {
                Ok(Contact { hosts, port, secret, .. }) => {
                    return Ok((hosts.into_iter().map(|host| Address(host, port)).collect(), secret));
                }
                Err(error) => failures.push(format!("{} ({error})", contact::path(folder, &job).display())),
            }
        }
        bail!(
            "cannot read task 0's file, {}. If the nodes share neither folder, as in a container that does not \
             mount one, give --rendezvous and {SECRET_VARIABLE}",
            failures.join(" or ")
        )
    }
}

fn folders(started_in: Option<PathBuf>, variables: Variables<'_>) -> Vec<PathBuf> {
    // Not XDG_CACHE_HOME, which on clusters is often a node's own disk.
    let cache = variables("HOME").map(|home| PathBuf::from(home).join(".cache/ncclscope"));
    started_in.or_else(|| std::env::current_dir().ok()).into_iter().chain(cache).collect()
}

/// Without an address it listens on all, of both families.
fn listen(address: Option<IpAddr>, port: u16) -> std::io::Result<TcpListener> {
    let on = |address: IpAddr| {
        let address = SocketAddr::new(address, port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX).map(|()| socket.into())
    };
    address.map_or_else(|| on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())), on)
}

async fn call(address: &Address, secret: &Secret, hello: &Hello) -> Result<Box<dyn Stream>> {
    let stream = connect(address).await?;
    // Nagle's delay would widen the bounds on this host's clock.
    stream.set_nodelay(true)?;
    let greeting = async {
        let stream = secret.connector()?.connect(SERVER_NAME.try_into()?, stream).await;
        let mut stream = stream.map_err(|error| match error.get_ref() {
            Some(cause) if cause.is::<rustls::Error>() => {
                anyhow!("what listens there does not have this job's secret")
            }
            _ => error.into(),
        })?;
        send(&mut stream, hello, &[]).await?;
        receive::<Welcome>(&mut stream).await?.0.map_err(|why| anyhow!(why))?;
        anyhow::Ok(stream)
    };
    Ok(Box::new(timeout(GREET_WITHIN, greeting).await.ok().context("it does not answer")??))
}

async fn connect(Address(host, port): &Address) -> Result<TcpStream> {
    let found = timeout(CONNECT_WITHIN, lookup_host((&**host, *port))).await;
    let mut failure = anyhow!("it has no address");
    for address in found.ok().context("the name server does not answer")?? {
        failure = match timeout(CONNECT_WITHIN, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error.into(),
            Err(_) => anyhow!("no answer in {CONNECT_WITHIN:?}, as from a firewall"),
        };
    }
    Err(failure)
}

/// Hands on each caller that proves the secret and is of this release. It returns only if it cannot begin.
pub async fn accept(
    listener: TcpListener,
    secret: &Secret,
    admit: impl Fn(Caller) + Clone + Send + 'static,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (mut listener, acceptor) = (tokio::net::TcpListener::from_std(listener)?, secret.acceptor()?);
    let mut strangers = Connections::new(MAX_STRANGERS, 0);
    loop {
        let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
        let (acceptor, admit) = (acceptor.clone(), admit.clone());
        let greeting = async move {
            stream.set_nodelay(true)?;
            let [peer, called] = [peer, stream.local_addr()?].map(|address| address.ip().to_canonical());
            let mut stream = acceptor.accept(stream).await?;
            let (Hello { release: theirs, purpose }, _) = receive(&mut stream).await?;
            match serde_json::from_value(purpose).ok().filter(|_| theirs == release()) {
                Some(purpose) => admit(Caller { purpose, peer, called, stream: Box::new(stream) }),
                None => {
                    let why = format!("task 0 has ncclscope {}, and this is {theirs}: use one", release());
                    send(&mut stream, &Welcome::Err(why), &[]).await?;
                }
            }
            anyhow::Ok(())
        };
        strangers.spawn(peer.ip(), |_| async { drop(timeout(GREET_WITHIN, greeting).await) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_as_people_type_them() {
        for (typed, meant) in [(" tcp://gpu-7:80/", "gpu-7:80"), ("[fd00::1]:80", "[fd00::1]:80")] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
        for typed in ["", "gpu-7", "gpu-7:", ":80", "a:0", "a:70000", "fd00::1", "gpu-[1-2]:80"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }

    #[tokio::test]
    async fn only_a_caller_with_the_secret_and_of_this_release_is_admitted() {
        let (listener, secret) = (listen(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap(), Secret::generate());
        let address = Address("127.0.0.1".into(), listener.local_addr().unwrap().port());
        let welcome = |mut caller: Caller| {
            tokio::spawn(async move { send(&mut caller.stream, &Welcome::Ok(()), &[]).await });
        };
        let ours = secret.clone();
        tokio::spawn(async move { accept(listener, &ours, welcome).await });
        let refusal = async |secret: &Secret, release: String| {
            let hello = Hello { release, purpose: serde_json::to_value(Purpose::Watch).unwrap() };
            call(&address, secret, &hello).await.err().map(|error| error.to_string())
        };
        assert_eq!(refusal(&secret, release()).await, None);
        assert!(refusal(&Secret::generate(), release()).await.unwrap().contains("this job's secret"));
        assert!(refusal(&secret, "9".into()).await.unwrap().contains("and this is 9"));
    }
}
