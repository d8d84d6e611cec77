/*
 * As much of DPDK 22.11's interface for drivers as this one needs. Distributions leave out the
 * headers that have it, and it changes between releases.
 */

#include <rte_cycles.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_timer.h>

struct vdev {
	void *lists[4];
	const char *name;
	const void *bus_info, *driver, *bus;
	int numa_node;
	struct rte_devargs *devargs;
};

struct vdev_driver {
	void *lists[4];
	const char *name, *alias;
	int (*probe)(struct vdev *);
	void *unused[4];
};

struct port_data {
	char name[RTE_ETH_NAME_MAX_LEN];
	void **rx_queues, **tx_queues;
	uint16_t rx_count, tx_count;
	uint16_t sriov[4];
	void *private_data;
	struct rte_eth_link link;
	struct rte_eth_conf conf;
	uint16_t mtu;
	uint32_t least_buffer;
	uint64_t failed_allocations;
	struct rte_ether_addr *macs;
};

struct port {
	eth_rx_burst_t receive;
	eth_tx_burst_t transmit;
	eth_tx_prep_t prepare;
	void *unused[3];
	struct port_data *data;
	void *process_data;
	const void *const *operations;
	void *device;
};

/* Places in the table of operations. */
enum operation {
	OP_CONFIGURE = 0,
	OP_START = 1,
	OP_STOP = 2,
	OP_CLOSE = 5,
	OP_RESET = 6,
	OP_LINK_UPDATE = 7,
	OP_PROMISCUOUS_ENABLE = 9,
	OP_ALLMULTICAST_ENABLE = 11,
	OP_ALLMULTICAST_DISABLE = 12,
	OP_MAC_ADDR_SET = 15,
	OP_SET_MC_ADDR_LIST = 16,
	OP_MTU_SET = 17,
	OP_STATS_GET = 18,
	OP_XSTATS_GET = 20,
	OP_XSTATS_GET_NAMES = 22,
	OP_INFOS_GET = 24,
	OP_VLAN_FILTER_SET = 32,
	OP_RX_QUEUE_SETUP = 41,
	OP_TX_QUEUE_SETUP = 45,
	OP_RETA_UPDATE = 62,
	OP_ROOM = 128,
};

static const uint64_t FLOW_HASHES = RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
static const uint64_t OFFLOAD_UDP_CHECKSUM = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
static const uint64_t OFFLOAD_VLAN_FILTER = RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
static const uint64_t FLAG_UDP_CHECKSUM = RTE_MBUF_F_TX_UDP_CKSUM;
static const uint64_t FLAGS_STRIPPED = RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;

void rte_vdev_register(struct vdev_driver *);
struct port *rte_eth_dev_allocate(const char *name);
void rte_eth_dev_probing_finish(struct port *);
int rte_eth_dev_callback_process(struct port *, enum rte_eth_event_type, void *);
