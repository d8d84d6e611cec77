/* DPDK's inline functions, and a view of its structures that is the same in every release. */

#include <stdbool.h>
#include <stdint.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_timer.h>
#include <rte_version.h>

/* The start of `struct rte_mbuf`, so that Rust reaches a packet without a call. */
struct tenbin_mbuf {
	uint8_t *buf_addr;
	uint64_t unused0;
	uint16_t data_off;
	uint16_t unused1;
	uint16_t nb_segs;
	uint16_t unused2;
	uint64_t unused3;
	uint32_t unused4;
	uint32_t pkt_len;
	uint16_t data_len;
	uint16_t unused5[6];
	uint16_t buf_len;
};

struct tenbin_port_info {
	const char *driver;
	int socket;
	uint16_t max_queues;
	uint16_t max_mtu;
	uint16_t redirection_size; /* 0 where RSS cannot be programmed */
	uint8_t rss_key_size;
	bool udp_checksum;
	uint8_t mac[6];
	bool hashes_flows;
};

struct tenbin_port_config {
	uint16_t queues;
	uint16_t mtu;
	bool udp_checksum;
	bool vlan_filter; /* if the device has one */
	bool rss;
	uint8_t rss_key_size;
	uint8_t *rss_key; /* may be null; DPDK keeps the pointer */
};

#define TENBIN_EVENT_RESET 1
#define TENBIN_EVENT_LOST 2
#define TENBIN_EVENT_RECOVERING 4
#define TENBIN_EVENT_RECOVERED 8

struct tenbin_port_stats {
	uint64_t rx_packets, rx_bytes, rx_missed, rx_errors, rx_no_buffer;
	uint64_t tx_packets, tx_bytes, tx_errors;
};

int tenbin_errno(void);

/* By the port's name, or else by its device's. */
int tenbin_port_find(const char *name);
int tenbin_port_watch(uint16_t port);
/* Clears them, but for those that last: LOST and RECOVERING. */
unsigned tenbin_port_take_events(uint16_t port);
int tenbin_port_describe(uint16_t port, struct tenbin_port_info *out);
/* `rss_key` may be null; DPDK keeps the pointer. */
int tenbin_port_configure(uint16_t port, uint16_t queues, uint16_t mtu, bool udp_checksum,
			  uint8_t *rss_key, uint8_t rss_key_size);
int tenbin_port_configure_with(uint16_t port, const struct tenbin_port_config *config);
int tenbin_port_set_mac(uint16_t port, const uint8_t *mac);
int tenbin_port_set_groups(uint16_t port, const uint8_t *macs, uint32_t count);
int tenbin_port_redirect(uint16_t port, const uint16_t *queues, uint16_t size);
bool tenbin_port_link_up(uint16_t port);
/* In Mbit/s: 0 if that is not known, and negative while the link is down. */
int32_t tenbin_port_link_speed(uint16_t port);
int tenbin_port_read_stats(uint16_t port, struct tenbin_port_stats *out);

uint16_t tenbin_receive(uint16_t port, uint16_t queue, struct tenbin_mbuf **into, uint16_t room);
uint16_t tenbin_transmit(uint16_t port, uint16_t queue, struct tenbin_mbuf **from, uint16_t count);
void tenbin_restore_tags(struct tenbin_mbuf **packets, uint16_t count);
void tenbin_pad(struct tenbin_mbuf **packets, uint16_t count);
/* For an untagged frame. After false it is as it was. */
bool tenbin_prepare_udp6_checksum(uint16_t port, uint16_t queue, struct tenbin_mbuf *mbuf,
				  uint8_t tag_len);

struct tenbin_mbuf *tenbin_mbuf_alloc(struct rte_mempool *pool);
void tenbin_mbuf_free(struct tenbin_mbuf *mbuf);
void tenbin_mbuf_offload_udp6_checksum(struct tenbin_mbuf *mbuf, uint8_t link_header_len);
