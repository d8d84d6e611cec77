#include "shim.h"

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
	out->redirection_size = info.flow_type_rss_offloads & FLOW_HASHES ? info.reta_size : 0;
	out->rss_key_size = info.hash_key_size;
	out->udp_checksum = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	memcpy(out->mac, mac.addr_bytes, sizeof(out->mac));
	return 0;
}

int tenbin_port_configure(uint16_t port, uint16_t queues, uint16_t mtu, bool udp_checksum,
			  uint8_t *rss_key, uint8_t rss_key_size)
{
	struct rte_eth_dev_info info;
	struct rte_eth_conf conf = {.rxmode.mtu = mtu};
	int error = rte_eth_dev_info_get(port, &info);

	if (error)
		return error;
	if (udp_checksum)
		conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	if (rss_key) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_key = rss_key;
		conf.rx_adv_conf.rss_conf.rss_key_len = rss_key_size;
		conf.rx_adv_conf.rss_conf.rss_hf =
			info.flow_type_rss_offloads & (FLOW_HASHES | RTE_ETH_RSS_IP);
	}
	return rte_eth_dev_configure(port, queues, queues, &conf);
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

bool tenbin_port_link_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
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
