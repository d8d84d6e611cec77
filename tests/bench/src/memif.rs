//! The server's end of a memif link, version 2.0: the handshake, then the two rings.
//!
//! `unsafe` is needed because the rings and buffers are memory that another process writes. The
//! ring indexes pass each buffer back and forth, so only one side touches it at a time.

#![allow(unsafe_code)]

use std::{
    io::IoSliceMut,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use socket2::{Domain, SockAddr, Socket, Type};
use tenbin_forward::prefetch_for_writing;
use tenbin_lab::PATIENCE;

/// The forwarder's.
pub(crate) const MAC: &str = "02:00:00:00:00:aa";
/// In each ring.
pub(crate) const SLOTS: u16 = 1024;

const MESSAGE_LEN: usize = 128;
const ACK: u8 = 1;
const HELLO: u8 = 2;
const INIT: u8 = 3;
const ADD_REGION: u8 = 4;
const ADD_RING: u8 = 5;
const CONNECT: u8 = 6;
const CONNECTED: u8 = 7;

const FLAGS_AT: usize = 4;
const HEAD_AT: usize = 6;
const TAIL_AT: usize = 64;
const DESCRIPTORS_AT: usize = 128;
const NO_INTERRUPTS: u16 = 1;
/// Buffers come back from the other core, so they are asked for this many packets early.
const PREFETCH_AHEAD: u16 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
struct Descriptor {
    flags: u16,
    region: u16,
    len: u32,
    offset: u32,
    metadata: u32,
}

/// The client moves `head`, and the server `tail`, in both directions.
struct Ring {
    base: *mut u8,
    mask: u16,
}

// SAFETY: the mapping belongs to no thread, and moves with the ring in its `Link`.
unsafe impl Send for Ring {}

impl Ring {
    fn field(&self, at: usize) -> &AtomicU16 {
        // SAFETY: the ring lies in a live mapping, as `Link::accept` checked, and is aligned.
        unsafe { AtomicU16::from_ptr(self.base.add(at).cast()) }
    }

    fn descriptor(&self, slot: u16) -> *mut Descriptor {
        self.base
            .wrapping_add(DESCRIPTORS_AT)
            .cast::<Descriptor>()
            .wrapping_add((slot & self.mask).into())
    }

    /// The first slot that is the server's, and how many are.
    fn ours(&self) -> (u16, u16) {
        let tail = self.field(TAIL_AT).load(Ordering::Relaxed);
        (tail, self.field(HEAD_AT).load(Ordering::Acquire).wrapping_sub(tail))
    }
}

pub(crate) struct Listener {
    socket: Socket,
    pub(crate) path: PathBuf,
}

impl Listener {
    pub(crate) fn bind(folder: &Path) -> Result<Self> {
        let (socket, path) =
            (Socket::new(Domain::UNIX, Type::SEQPACKET, None)?, folder.join("memif"));
        socket.bind(&SockAddr::unix(&path)?)?;
        socket.listen(1)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, path })
    }

    /// The DPDK device that connects here.
    pub(crate) fn device(&self) -> String {
        let (size, path) = (SLOTS.ilog2(), self.path.display());
        format!(
            "net_memif0,role=client,rsize={size},zero-copy=yes,mac={MAC},socket-abstract=no,socket={path}"
        )
    }
}

pub(crate) struct Link {
    to_client: Ring,
    from_client: Ring,
    regions: Vec<MmapRaw>,
    _control: Socket,
}

fn send(socket: &Socket, kind: u8, body: &[u8]) -> Result<()> {
    let mut message = [&[kind, 0], body].concat();
    message.resize(MESSAGE_LEN, 0);
    Ok(socket.send(&message).map(drop)?)
}

fn receive(socket: &Socket) -> Result<([u8; MESSAGE_LEN], Option<OwnedFd>)> {
    let (mut message, mut space) = ([0; MESSAGE_LEN], nix::cmsg_space!(RawFd, nix::libc::ucred));
    let mut parts = [IoSliceMut::new(&mut message)];
    let received = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut parts,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    let file = received.cmsgs()?.find_map(|message| match message {
        ControlMessageOwned::ScmRights(files) => {
            // SAFETY: the kernel has just made this descriptor for us.
            Some(unsafe { OwnedFd::from_raw_fd(*files.first()?) })
        }
        _ => None,
    });
    Ok((message, file))
}

impl Link {
    pub(crate) fn accept(listener: &Listener) -> Result<Self> {
        let (control, _) = listener.socket.accept().context("the forwarder never connected")?;
        // No name; versions 2.0 to 2.0; up to 256 regions; one ring each way, of up to 2^14 slots.
        send(&control, HELLO, &[&[0; 32][..], &[0, 2, 0, 2, 255, 0, 0, 0, 0, 0, 14]].concat())?;
        let (mut regions, mut rings) = (Vec::<MmapRaw>::new(), [None, None]);
        loop {
            let (message, file) = receive(&control)?;
            let number = |at: usize, len| {
                message[at..at + len].iter().rev().fold(0, |n, &b| n << 8 | usize::from(b))
            };
            match message[0] {
                INIT => {}
                ADD_REGION => {
                    let file = file.context("a region without its file")?;
                    regions.push(MmapOptions::new().len(number(4, 8)).map_raw(&file)?);
                }
                ADD_RING => {
                    let region = regions.get(number(6, 2)).context("a ring outside the regions")?;
                    let (offset, slots) = (number(8, 4), 1_usize << message[12]);
                    let end = offset + DESCRIPTORS_AT + slots * size_of::<Descriptor>();
                    ensure!(end <= region.len() && offset.is_multiple_of(64), "a misplaced ring");
                    let base = region.as_mut_ptr().wrapping_add(offset);
                    rings[number(2, 2) & 1] = Some(Ring { base, mask: (slots - 1).try_into()? });
                }
                CONNECT => break,
                other => bail!("memif message {other}: {}", String::from_utf8_lossy(&message[6..])),
            }
            send(&control, ACK, &[])?;
        }
        let [Some(to_client), Some(from_client)] = rings else { bail!("a ring is missing") };
        from_client.field(FLAGS_AT).store(NO_INTERRUPTS, Ordering::Relaxed);
        send(&control, CONNECTED, &[])?;
        Ok(Self { to_client, from_client, regions, _control: control })
    }

    #[inline]
    fn buffer(&self, descriptor: Descriptor, len: usize) -> *mut u8 {
        let (region, offset) =
            (&self.regions[usize::from(descriptor.region)], descriptor.offset as usize);
        assert!(offset + len <= region.len(), "a buffer outside its region");
        region.as_mut_ptr().wrapping_add(offset)
    }

    /// How many packets could be sent now.
    pub(crate) fn room(&self) -> u16 {
        self.to_client.ours().1
    }

    /// Sends `batch` packets if there is room for all, and says whether there was. `write` fills in
    /// the start of each, and gives its length.
    #[inline(always)]
    pub(crate) fn send<const N: usize>(
        &mut self,
        batch: u16,
        mut write: impl FnMut(&mut [u8; N]) -> u16,
    ) -> bool {
        let ring = &self.to_client;
        let (first, room) = ring.ours();
        if room < batch {
            return false;
        }
        for index in 0..batch {
            let slot = first.wrapping_add(index);
            // SAFETY: slots from `tail` to `head`, and their buffers, are the server's.
            unsafe {
                if index + PREFETCH_AHEAD < room {
                    let ahead = ring.descriptor(slot.wrapping_add(PREFETCH_AHEAD)).read();
                    prefetch_for_writing(self.buffer(ahead, N));
                }
                let descriptor = ring.descriptor(slot);
                let len = write(&mut *self.buffer(descriptor.read(), N).cast());
                ((*descriptor).flags, (*descriptor).len) = (0, len.into());
            }
        }
        ring.field(TAIL_AT).store(first.wrapping_add(batch), Ordering::Release);
        true
    }

    /// Lends out every waiting packet, and says whether there was any. Looking at a packet's bytes,
    /// unlike its length, pulls them over from the other core.
    #[inline]
    pub(crate) fn receive(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        let ring = &self.from_client;
        let (first, count) = ring.ours();
        for index in 0..count {
            // SAFETY: slots from `tail` to `head`, and their buffers, are the server's.
            take(unsafe {
                let descriptor = ring.descriptor(first.wrapping_add(index)).read();
                let len = descriptor.len as usize;
                std::slice::from_raw_parts(self.buffer(descriptor, len), len)
            });
        }
        if count > 0 {
            ring.field(TAIL_AT).store(first.wrapping_add(count), Ordering::Release);
        }
        count > 0
    }

    /// Sends packets 0 to `count`, and returns once `is_ours` has accepted as many.
    pub(crate) fn pass_through<const N: usize>(
        &mut self,
        count: u32,
        mut write: impl FnMut(u32, &mut [u8; N]) -> u16,
        mut is_ours: impl FnMut(&[u8]) -> bool,
    ) {
        let (mut sent, mut received, start) = (0, 0, Instant::now());
        while received < count {
            assert!(start.elapsed() < PATIENCE, "only {received} of {sent} packets came back");
            self.receive(|frame| received += u32::from(is_ours(frame)));
            if sent < received + u32::from(SLOTS / 2) {
                self.send((count - sent).min(64) as u16, |head| {
                    sent += 1;
                    write(sent - 1, head)
                });
            }
        }
    }
}
