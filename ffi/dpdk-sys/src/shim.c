#include "shim.h"

#include <rte_dev.h>

#define SAME_FIELD(name)                                                                    \
	_Static_assert(offsetof(struct tenbin_mbuf, name) == offsetof(struct rte_mbuf, name) && \
			       sizeof(((struct tenbin_mbuf *)0)->name) ==                        \
				       sizeof(((struct rte_mbuf *)0)->name),                     \
		       "this DPDK release moved rte_mbuf." #name)

SAME_FIELD(buf_addr);
SAME_FIELD(data_off);
SAME_FIELD(nb_segs);
SAME_FIELD(pkt_len);
SAME_FIELD(data_len);
SAME_FIELD(buf_len);

#define FLOW_HASHES (RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV4_UDP | \
		     RTE_ETH_RSS_NONFRAG_IPV6_TCP | RTE_ETH_RSS_NONFRAG_IPV6_UDP)

int tenbin_errno(void)
{
	return rte_errno;
}

int tenbin_port_find(const char *name)
{
	struct rte_eth_dev_info info;
	uint16_t port;

	if (rte_eth_dev_get_port_by_name(name, &port) == 0)
		return port;
	RTE_ETH_FOREACH_DEV(port) {
		if (rte_eth_dev_info_get(port, &info) == 0 && info.device &&
		    !(*info.dev_flags & RTE_ETH_DEV_REPRESENTOR) &&
		    strcmp(rte_dev_name(info.device), name) == 0)
			return port;
	}
	return -ENODEV;
}

static unsigned events[RTE_MAX_ETHPORTS];

/* Drivers call this with their own locks held, so it only takes note. */
static int note_event(uint16_t port, enum rte_eth_event_type type, void *bit, void *details)
{
	RTE_SET_USED(details);
	if (type == RTE_ETH_EVENT_RECOVERY_SUCCESS)
		__atomic_and_fetch(&events[port], ~TENBIN_EVENT_RECOVERING, __ATOMIC_SEQ_CST);
	__atomic_or_fetch(&events[port], (uintptr_t)bit, __ATOMIC_SEQ_CST);
	return 0;
}

int tenbin_port_watch(uint16_t port)
{
#define WATCH(type, bit) \
	rte_eth_dev_callback_register(port, RTE_ETH_EVENT_##type, note_event, (void *)TENBIN_EVENT_##bit)

	return WATCH(INTR_RESET, RESET) ?: WATCH(INTR_RMV, LOST) ?: WATCH(RECOVERY_FAILED, LOST) ?:
	       WATCH(ERR_RECOVERING, RECOVERING) ?: WATCH(RECOVERY_SUCCESS, RECOVERED);
}

unsigned tenbin_port_take_events(uint16_t port)
{
	return __atomic_fetch_and(&events[port], TENBIN_EVENT_LOST | TENBIN_EVENT_RECOVERING,
				  __ATOMIC_SEQ_CST);
}

int tenbin_port_describe(uint16_t port, struct tenbin_port_info *out)
{
	struct rte_eth_dev_info info;
	struct rte_ether_addr mac;
	int error = rte_eth_dev_info_get(port, &info);

	if (error || (error = rte_eth_macaddr_get(port, &mac)))
		return error;
	out->driver = info.driver_name;
	out->socket = rte_eth_dev_socket_id(port);
	out->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
	out->max_mtu = RTE_MIN(info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	out->hashes_flows = info.flow_type_rss_offloads & FLOW_HASHES;
	out->redirection_size = out->hashes_flows ? info.reta_size : 0;
	out->rss_key_size = info.hash_key_size;
	out->udp_checksum = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	memcpy(out->mac, mac.addr_bytes, sizeof(out->mac));
	return 0;
}

int tenbin_port_configure(uint16_t port, uint16_t queues, uint16_t mtu, bool udp_checksum,
			  uint8_t *rss_key, uint8_t rss_key_size)
{
	return tenbin_port_configure_with(port, &(struct tenbin_port_config){
		.queues = queues,
		.mtu = mtu,
		.udp_checksum = udp_checksum,
		.rss = rss_key != NULL,
		.rss_key_size = rss_key_size,
		.rss_key = rss_key,
	});
}

int tenbin_port_configure_with(uint16_t port, const struct tenbin_port_config *config)
{
	struct rte_eth_dev_info info;
	struct rte_eth_conf conf = {.rxmode.mtu = config->mtu};
	int error = rte_eth_dev_info_get(port, &info);

	if (error)
		return error;
	conf.intr_conf.rmv = !!(*info.dev_flags & RTE_ETH_DEV_INTR_RMV);
	if (config->udp_checksum)
		conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	if (config->vlan_filter)
		conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	if (config->rss) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_key = config->rss_key;
		conf.rx_adv_conf.rss_conf.rss_key_len = config->rss_key ? config->rss_key_size : 0;
		conf.rx_adv_conf.rss_conf.rss_hf =
			info.flow_type_rss_offloads & (FLOW_HASHES | RTE_ETH_RSS_IP);
	}
	return rte_eth_dev_configure(port, config->queues, config->queues, &conf);
}

int tenbin_port_set_mac(uint16_t port, const uint8_t *mac)
{
	struct rte_ether_addr address;

	memcpy(address.addr_bytes, mac, RTE_ETHER_ADDR_LEN);
	return rte_eth_dev_default_mac_addr_set(port, &address);
}

int tenbin_port_set_groups(uint16_t port, const uint8_t *macs, uint32_t count)
{
	struct rte_ether_addr groups[count + 1];

	memcpy(groups, macs, count * RTE_ETHER_ADDR_LEN);
	return rte_eth_dev_set_mc_addr_list(port, groups, count);
}

int tenbin_port_redirect(uint16_t port, const uint16_t *queues, uint16_t size)
{
	struct rte_eth_rss_reta_entry64 table[size / RTE_ETH_RETA_GROUP_SIZE + 1];

	memset(table, 0, sizeof(table));
	for (uint16_t i = 0; i < size; i++) {
		struct rte_eth_rss_reta_entry64 *group = &table[i / RTE_ETH_RETA_GROUP_SIZE];

		group->mask |= UINT64_C(1) << i % RTE_ETH_RETA_GROUP_SIZE;
		group->reta[i % RTE_ETH_RETA_GROUP_SIZE] = queues[i];
	}
	return rte_eth_dev_rss_reta_update(port, table, size);
}

int32_t tenbin_port_link_speed(uint16_t port)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port, &link) || link.link_status != RTE_ETH_LINK_UP)
		return -1;
	return link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
}

bool tenbin_port_link_up(uint16_t port)
{
	return tenbin_port_link_speed(port) >= 0;
}

int tenbin_port_read_stats(uint16_t port, struct tenbin_port_stats *out)
{
	struct rte_eth_stats stats;
	int error = rte_eth_stats_get(port, &stats);

	if (error)
		return error;
	*out = (struct tenbin_port_stats){
		.rx_packets = stats.ipackets,
		.rx_bytes = stats.ibytes,
		.rx_missed = stats.imissed,
		.rx_errors = stats.ierrors,
		.rx_no_buffer = stats.rx_nombuf,
		.tx_packets = stats.opackets,
		.tx_bytes = stats.obytes,
		.tx_errors = stats.oerrors,
	};
	return 0;
}

uint16_t tenbin_receive(uint16_t port, uint16_t queue, struct tenbin_mbuf **into, uint16_t room)
{
	return rte_eth_rx_burst(port, queue, (struct rte_mbuf **)into, room);
}

uint16_t tenbin_transmit(uint16_t port, uint16_t queue, struct tenbin_mbuf **from, uint16_t count)
{
	return rte_eth_tx_burst(port, queue, (struct rte_mbuf **)from, count);
}

void tenbin_restore_tags(struct tenbin_mbuf **packets, uint16_t count)
{
	for (struct rte_mbuf **m = (struct rte_mbuf **)packets; count--; m++) {
		if ((*m)->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED)
			rte_vlan_insert(m);
	}
}

void tenbin_pad(struct tenbin_mbuf **packets, uint16_t count)
{
	for (struct rte_mbuf **m = (struct rte_mbuf **)packets; count--; m++) {
		int lack = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN - (*m)->data_len;
		char *end = lack > 0 ? rte_pktmbuf_append(*m, lack) : NULL;

		if (end)
			memset(end, 0, lack);
	}
}

bool tenbin_prepare_udp6_checksum(uint16_t port, uint16_t queue, struct tenbin_mbuf *mbuf,
				  uint8_t tag_len)
{
	struct rte_mbuf *m = (struct rte_mbuf *)mbuf;
	/* Some drivers would act on the flags that it was received with. */
	uint64_t plain = m->ol_flags & (RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT);

	m->ol_flags = plain;
	tenbin_mbuf_offload_udp6_checksum(mbuf, RTE_ETHER_HDR_LEN);
	if (rte_eth_tx_prepare(port, queue, &m, 1) != 1) {
		m->ol_flags = plain;
		return false;
	}
	m->l2_len += tag_len;
	return true;
}

struct tenbin_mbuf *tenbin_mbuf_alloc(struct rte_mempool *pool)
{
	return (struct tenbin_mbuf *)rte_pktmbuf_alloc(pool);
}

void tenbin_mbuf_free(struct tenbin_mbuf *mbuf)
{
	rte_pktmbuf_free((struct rte_mbuf *)mbuf);
}

void tenbin_mbuf_offload_udp6_checksum(struct tenbin_mbuf *mbuf, uint8_t link_header_len)
{
	struct rte_mbuf *m = (struct rte_mbuf *)mbuf;

	m->ol_flags |= RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
	m->l2_len = link_header_len;
	m->l3_len = sizeof(struct rte_ipv6_hdr);
}
