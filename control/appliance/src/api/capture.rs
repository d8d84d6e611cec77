//! A VIP's packets, before and after forwarding, as a stream of pcapng.

use std::time::Duration;

use anyhow::Result;
use axum::{
    Extension,
    extract::{Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use futures_util::StreamExt;
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption},
            opt_common::CommonOption,
        },
    },
};
use tenbin_api::{CaptureQuery, Problem};
use tenbin_forward::watch::Watch;
use tenbin_server::{Caller, Refusal, every, http::streamed};
use tenbin_slice::{Invalid, Prefix};
use tenbin_worker::{Captured, Captures, Stage};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::info;

use super::state::Shared;
use crate::overview::Overview;

const PACKETS: (usize, usize) = (1000, 1_000_000);
const SECONDS: (u64, u64) = (10, 600);
const POLL: Duration = Duration::from_millis(5);
const PACKETS_PER_POLL: usize = 4096;
/// The direction bits of a packet's flags.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

fn bounded<T: PartialOrd + std::fmt::Display>(
    field: &str,
    asked: Option<T>,
    (default, most): (T, T),
) -> Result<T, Invalid> {
    match asked.unwrap_or(default) {
        value if value > most => {
            Err(Invalid::new(field, format_args!("{value} is past the limit of {most}")))
        }
        value => Ok(value),
    }
}

/// A VIP's packets as they arrive, leave or are dropped, as pcapng
///
/// One capture runs at a time.
#[utoipa::path(
    get, path = "/v1/capture", params(CaptureQuery),
    responses(
        (status = OK, content_type = "application/x-pcapng"),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn capture(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Query(query): Query<CaptureQuery>,
) -> Result<impl IntoResponse, Refusal> {
    let packets = bounded("packets", query.packets, PACKETS)?;
    let duration = Duration::from_secs(bounded("seconds", query.seconds, SECONDS)?);
    let (vip, chassis) = (query.vip, api.overview.labels.current().chassis.clone());
    if !chassis.labels.iter().any(|label| Prefix::any_contains(&label.vip_ranges, vip)) {
        return Err(Invalid::new("vip", format_args!("{vip} is in no label's vip_ranges")).into());
    }
    // One that has just been interrupted takes a moment to end.
    let captures = timeout(Duration::from_secs(1), api.captures.clone().lock_owned()).await;
    let mut captures =
        captures.map_err(|_| Problem::new(StatusCode::CONFLICT, "another capture is running"))?;

    info!(%vip, packets, seconds = duration.as_secs(), %caller, "capturing");
    let snap_len = query.snap_length.filter(|&len| len > 0).unwrap_or(u16::MAX);
    let (sender, mut pieces) = mpsc::channel(4);
    tokio::spawn(async move {
        while !captures.take(PACKETS_PER_POLL).is_empty() {}
        api.overview.tables.set_watch(Some(Watch { vip, snap_len }));
        let _ = timeout(duration, async {
            api.overview.tables.settle().await?;
            record(&api.overview, &mut captures, packets, &sender).await
        })
        .await;
        api.overview.tables.set_watch(None);
        drop(sender);
        let _ = api.overview.tables.settle().await;
    });
    // The file's header says that the workers are watching.
    let unstarted =
        || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the capture ended before it began");
    let header = pieces.recv().await.ok_or_else(unstarted)?;
    let file = futures_util::stream::iter([header]).chain(ReceiverStream::new(pieces));
    Ok(([(header::CONTENT_TYPE, "application/x-pcapng")], streamed(file)))
}

async fn record(
    overview: &Overview,
    captures: &mut Captures,
    mut wanted: usize,
    out: &mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    let (chassis, view) = (overview.labels.current().chassis.clone(), &overview.workers);
    let mut file = PcapNgWriter::new(vec![])?;
    for interface in chassis.interfaces() {
        let options = vec![InterfaceDescriptionOption::IfName(interface.name.into())];
        file.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: 0,
            options,
        })?;
    }
    let misses = || view.stats().map(|stats| stats.capture_misses.get()).sum::<u64>();
    let (mut poll, mut missed) = (every(POLL), misses());
    while !out.is_closed() {
        for packet in captures.take(PACKETS_PER_POLL).into_iter().take(wanted) {
            let before = std::mem::replace(&mut missed, misses());
            file.write_pcapng_block(block(packet, missed - before))?;
            wanted -= 1;
        }
        if !file.get_ref().is_empty() {
            out.send(std::mem::take(file.get_mut())).await?;
        }
        if wanted == 0 {
            break;
        }
        poll.tick().await;
    }
    Ok(())
}

fn block(packet: Captured, missed: u64) -> EnhancedPacketBlock<'static> {
    let (direction, comment) = match packet.stage {
        Stage::Received => (INBOUND, "received".into()),
        Stage::Sent => (OUTBOUND, "sent".into()),
        Stage::Dropped(why) => {
            (INBOUND, format!("dropped: {} ({})", why.name(), why.meaning()).into())
        }
    };
    let mut options = vec![
        EnhancedPacketOption::Flags(direction),
        EnhancedPacketOption::Common(CommonOption::Comment(comment)),
    ];
    options.extend((missed > 0).then_some(EnhancedPacketOption::DropCount(missed)));
    EnhancedPacketBlock {
        interface_id: packet.port.into(),
        timestamp: packet.time,
        original_len: packet.original_len.into(),
        data: packet.frame.into(),
        options,
    }
}
